"""Starts a playground in another process, and a browser that reads it."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
# The mask's canvas needs WebGL, and the tests run without a GPU.
CHROMIUM_FLAGS = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]


@contextmanager
def serve_demo(package, *arguments, directory=None):
    """Run `python -m PACKAGE demo`, and yield its process and URL. Its temporary files are in `directory`."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GRADIO_")}
    environment |= {"TMPDIR": str(directory)} if directory else {}
    environment["http_proxy"] = "http://127.0.0.1:1"  # The server must start behind a proxy, and send no request.
    command = [sys.executable, "-m", package, "demo", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=directory, env=environment) as process:
        try:
            yield process, re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()


@contextmanager
def launch_browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS)
