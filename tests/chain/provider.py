"""A provider on loopback, in front of a real chain, with whatever faults a test gives it. It is a web proxy too."""

import datetime
import ipaddress
import json
import socket
import ssl
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

HOST = "chain.invalid"


class Http(NamedTuple):
    status: int
    body: bytes = b""
    headers: tuple = ()


HANG_UP = Http(0)


def result(value):
    return {"jsonrpc": "2.0", "id": 1, "result": value}


def error(code, message):
    return {"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message}}


class Provider(ThreadingHTTPServer):
    """A fault is `fault(params, forward)`, and returns a JSON-RPC reply or an Http."""

    def __init__(self, chain_url):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.chain_url, self.url = chain_url, f"http://127.0.0.1:{self.server_port}"
        self.faults, self.methods, self.headers, self.tunnels, self.tls = {}, [], None, [], None
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def chain(self, method, *params):
        """Past the faults."""
        reply = self.forward(method, params)
        assert "error" not in reply, reply
        return reply["result"]

    def forward(self, method, params):
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        with closing(HTTPConnection(urlsplit(self.chain_url).netloc, timeout=60)) as connection:
            connection.request("POST", "/", body, {"Content-Type": "application/json"})
            return json.load(connection.getresponse())

    def script(self, method, *replies):
        """The next requests get these replies or faults, and later ones go through."""
        left = list(replies)

        def fault(params, forward):
            reply = left.pop(0) if left else forward(params)
            return reply(params, forward) if callable(reply) else reply

        self.faults[method] = fault

    def always(self, method, reply):
        self.faults[method] = lambda params, forward: reply

    def rewrite(self, method, change):
        self.faults[method] = lambda params, forward: result(change(forward(params)["result"]))

    def certify(self, folder):
        """Speak TLS to those who do. Returns the certificate, which is its own CA."""
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
        name, day = x509.Name.from_rfc4514_string(f"CN={HOST}"), datetime.timedelta(days=1)
        names = x509.SubjectAlternativeName([x509.DNSName(HOST), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
        builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
        pem = serialization.Encoding.PEM
        (folder / "ca.pem").write_bytes(certificate.public_bytes(pem))
        (folder / "key.pem").write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(folder / "ca.pem", folder / "key.pem")
        return folder / "ca.pem"

    def finish_request(self, request, address):
        with suppress(OSError):  # a client that does not trust us, or has had enough
            if self.tls and request.recv(1, socket.MSG_PEEK) == b"\x16":
                with self.tls.wrap_socket(request, server_side=True) as secured:
                    _Handler(secured, address, self)
            else:
                _Handler(request, address, self)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_CONNECT(self):
        """Every tunnel ends here, whatever host it names."""
        self.server.tunnels.append(self.path)
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.server.finish_request(self.connection, self.client_address)
        self.close_connection = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method = request["method"]
        self.server.methods.append(method)
        self.server.headers = self.headers
        fault = self.server.faults.get(method, lambda params, forward: forward(params))
        reply = fault(request["params"], lambda params: self.server.forward(method, params))
        if reply is HANG_UP:
            self.close_connection = True
            return
        reply = reply if isinstance(reply, Http) else Http(200, json.dumps(reply).encode())
        self.send_response(reply.status)
        for name, value in ({"Content-Length": len(reply.body)} | dict(reply.headers)).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(reply.body)

    def log_message(self, *arguments):
        pass
