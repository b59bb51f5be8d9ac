"""Uploads and downloads, against a fake Hub and a local proxy."""

import os
import socketserver
import threading
from types import SimpleNamespace

import huggingface_hub
import huggingface_hub.constants
import pytest
import torch

from freqkit.errors import UserError
from freqkit.models import find_model
from toy_gan import Generator


class RefusingProxy(socketserver.StreamRequestHandler):
    def handle(self):
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")


def test_model_round_trips_through_the_hub(model, tmp_path, monkeypatch):
    is_private_by_repo = {}

    class FakeHubApi:
        def __init__(self, token):
            pass

        def create_repo(self, repo_id, private, exist_ok):
            is_private_by_repo[repo_id] = private
            return SimpleNamespace(repo_id=f"me/{repo_id}")

        def upload_folder(self, repo_id, folder_path):
            os.renames(folder_path, tmp_path / repo_id)

    monkeypatch.setattr(huggingface_hub, "HfApi", FakeHubApi)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda name, allow_patterns: tmp_path / name)
    model.push_to_hub("toy")
    assert is_private_by_repo == {"toy": True}
    torch.testing.assert_close(Generator.from_pretrained("me/toy", device="cpu").state_dict(), model.state_dict())


def test_proxy_refusal_gives_a_one_line_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socketserver.TCPServer(("127.0.0.1", 0), RefusingProxy) as proxy:
        address = f"127.0.0.1:{proxy.server_address[1]}"
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HTTPS_PROXY", f"http://{address}")
        constants = {"ENDPOINT": f"https://{address}", "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": False}
        for name, value in constants.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        huggingface_hub.close_session()  # Its client has read the proxy settings.
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        try:
            with pytest.raises(UserError, match=r"^model 'owner/model' .* Hub download failed: 403 Forbidden$"):
                find_model("owner/model")
        finally:
            proxy.shutdown()
            huggingface_hub.close_session()
