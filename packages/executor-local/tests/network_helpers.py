"""Loopback servers for the allow-list's tests, and a resolver that knows only them."""

import hashlib
import socket
import struct
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    """Serves a directory, and never offers to close a connection. It notes each connection and each request."""

    request_queue_size = 256

    def __init__(self, directory, tls=None):
        super().__init__(("127.0.0.1", 0), partial(Handler, directory=directory))
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.connections, self.requests = 0, []
        self.port = self.server_port
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def handle_error(self, request, client_address):
        pass

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        if self.path.startswith("/to/"):
            self.reply(b"", 302, Location=self.path.removeprefix("/to/"))
        elif self.path == "/port":
            self.reply(b"%d" % self.server.port)
        elif self.path == "/broken":
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\nhalf of it")
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()
        else:
            super().do_GET()

    def do_POST(self):
        self.server.requests.append((self.path, self.headers))
        self.reply(hashlib.sha256(self.rfile.read(int(self.headers["Content-Length"]))).hexdigest().encode())

    def reply(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = False

    def log_message(self, *args):
        pass


class Resolver:
    """Every name under .test is this machine. It notes what it is asked."""

    def __init__(self, monkeypatch):
        self.asked, self.answers = [], {}
        monkeypatch.setattr(socket, "getaddrinfo", self)

    def __call__(self, host, port, *args, **options):
        self.asked.append(host)
        if host == "unknown.test" or not (host == "localhost" or host.endswith(".test")):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        found = self.answers[host].pop(0) if host in self.answers else ["127.0.0.1"]
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port)) for address in found]
