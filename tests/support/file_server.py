"""A loopback HTTP server for tests of downloads."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler


class TokenHandler(SimpleHTTPRequestHandler):
    """Serves only requests with a `token` in their query string, as a signed URL does."""

    def do_GET(self):
        if "?token=" in self.path:
            super().do_GET()
        else:
            self.send_error(403)

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_directory(directory):
    """Yield the base URL of a server for the files in `directory`."""
    with HTTPServer(("127.0.0.1", 0), partial(TokenHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
