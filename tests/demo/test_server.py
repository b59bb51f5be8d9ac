"""What the playground's server refuses, and what it leaves behind."""

import socket
import subprocess
import sys
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from demo_server import serve_demo


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    with serve_demo("freqkit", directory=directory) as (process, url), httpx.Client(trust_env=False) as client:
        client.base_url = url
        yield process, client, directory
    assert not list(directory.glob("freqkit-demo-*")), "the uploads must be deleted at exit"


def post_event(client, path, route="queue/join"):
    """Send the first tab's event, with `path` as its upload."""
    data = [{"path": str(path), "meta": {"_type": "gradio.FileData"}}, 0, 1, 1, 1, 1, 1]
    return client.post(f"gradio_api/{route}", json={"data": data, "fn_index": 1, "session_hash": "test"})


def test_it_listens_on_the_loopback_interface_alone(server):
    connections = psutil.Process(server[0].pid).net_connections()
    assert [x.laddr.ip for x in connections if x.status == psutil.CONN_LISTEN] == ["127.0.0.1"]
    assert server[1].get("config").json()["analytics_enabled"] is False
    assert server[1].get("gradio_api/info").json()["named_endpoints"] == {}
    assert "default-src 'self'" in server[1].get("").headers["content-security-policy"]


def test_it_serves_and_reads_only_its_own_files(server):
    _, client, directory = server
    (own_path,) = client.post("gradio_api/upload", files={"files": ("own.png", b"own")}).json()
    assert client.get(f"gradio_api/file={own_path}").content == b"own"
    assert post_event(client, own_path).status_code == 200
    for path in (directory / "private.png", directory / "gradio/other_app.png"):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"private")
        assert client.get(f"gradio_api/file={path}").status_code == 403
        assert post_event(client, path).status_code == 403


def test_it_fetches_no_url_that_a_request_names(server):
    client = server[1]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/image.png"
        responses = [client.get(f"gradio_api/{route}={url}") for route in ("file", "proxy")]
        responses += [post_event(client, url, route) for route in ("queue/join", "run/predict", "call/update_result")]
        assert [(x.status_code, x.text) for x in responses] == [(403, "Forbidden")] * 5


def test_a_port_in_use_gets_one_line(server):
    port = urlsplit(str(server[1].base_url)).port
    result = subprocess.run([sys.executable, "-m", "freqkit", "demo", "--port", str(port)], capture_output=True)
    assert result.returncode == 1
    assert result.stderr.decode().splitlines() == [
        f"error: cannot listen on 127.0.0.1:{port}: choose another --port, or GRADIO_SERVER_NAME"
    ]
