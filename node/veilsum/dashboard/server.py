"""The dashboard's server. It answers only on loopback, and only under a secret path: other users share loopback."""

import hmac
import re
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

from veilsum.dashboard.page import live_page, policy
from veilsum.dashboard.views import round_view
from veilsum.dashboard.watch import Watch
from veilsum.errors import InputError, ServiceError

_REFUSAL = b"Open the whole address that `veilsum dashboard` printed.\n"


@contextmanager
def serving(watch: Watch, port: int) -> Iterator[str]:
    """Yields its URL."""
    secret = secrets.token_urlsafe(16)

    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_GET(self) -> None:
            given, slash, route = self.path.removeprefix("/").partition("/")
            with suppress(ConnectionError, ServiceError):  # the browser has gone, or we are closing
                if not slash or not hmac.compare_digest(given.encode(), secret.encode()):
                    self._reply(HTTPStatus.FORBIDDEN, "text/plain", _REFUSAL)
                elif not route:
                    self._reply(HTTPStatus.OK, "text/html", live_page().encode())
                else:
                    data = _data(watch, route)
                    status = HTTPStatus.NOT_FOUND if data is None else HTTPStatus.OK
                    self._reply(status, "application/json", msgspec.json.encode(data))

        def _reply(self, status: HTTPStatus, kind: str, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Content-Security-Policy", f"{policy(live=True)}; frame-ancestors 'none'")
            self.send_header("Cache-Control", "no-store")
            self.send_header("X-Content-Type-Options", "nosniff")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *arguments: object) -> None:
            """The path holds the secret."""

    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from error
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], name="veilsum-dashboard", daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{secret}/"
        finally:
            server.shutdown()


def _data(watch: Watch, route: str) -> object:
    if match := re.fullmatch(r"news/([0-9]{1,10})/([0-9]{1,10})", route):
        return watch.news(int(match[1]), int(match[2]))
    if match := re.fullmatch(r"round/([0-9]{1,10})", route):
        return round_view(watch.workbook, int(match[1]))
    if match := re.fullmatch(r"member/(0x[0-9a-f]{40})", route):
        return list(watch.workbook.parts_of(match[1]))
    return None
