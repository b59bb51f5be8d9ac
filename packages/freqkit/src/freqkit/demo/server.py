"""Serves a page until the process is interrupted."""

import os
import signal
from pathlib import Path
from tempfile import TemporaryDirectory

import gradio as gr
from starlette.middleware import Middleware

from freqkit.demo.layout import CSS, create_blocks
from freqkit.demo.page import Page
from freqkit.demo.request_filter import RequestFilter
from freqkit.demo.workspace import Program, Workspaces
from freqkit.errors import UserError

MAX_UPLOAD_SIZE = "50mb"


def serve_page(page: Page, program: Program, port: int | None) -> None:
    """Serve `page` at `port`, on localhost unless GRADIO_SERVER_NAME is set. Uploads and results are deleted at exit.

    It sets environment variables and signal handlers, so it is for the main thread of a command.
    """
    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    host = os.environ.get("GRADIO_SERVER_NAME", "127.0.0.1")
    # At start-up Gradio requests its own page, which a proxy cannot reach.
    proxy_exceptions = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = ",".join(filter(None, [proxy_exceptions, "localhost", host]))
    # An upload may still be in progress at exit.
    with TemporaryDirectory(prefix="freqkit-demo-", ignore_cleanup_errors=True) as directory:
        # Gradio serves every file in this directory, and its default is shared with the user's other apps.
        os.environ["GRADIO_TEMP_DIR"] = str(served_directory := Path(directory, "served"))
        blocks = create_blocks(page, Workspaces(Path(directory, "workspaces"), program))
        try:
            _, url, _ = blocks.launch(
                server_port=port,
                share=False,
                quiet=True,
                prevent_thread_lock=True,
                max_file_size=MAX_UPLOAD_SIZE,
                app_kwargs={"middleware": [Middleware(RequestFilter, served_directory)]},
                theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]),
                css=CSS,
                footer_links=["gradio"],
                run_history=False,
                enable_monitoring=False,
                ssr_mode=False,
                mcp_server=False,
            )
        except OSError as error:
            address = f"{host}:{port or 7860}"
            raise UserError(f"cannot listen on {address}: choose another --port, or GRADIO_SERVER_NAME") from error
        print(f"open {url} in a browser; Ctrl+C stops the server", flush=True)
        blocks.block_thread()
