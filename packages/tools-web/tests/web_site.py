"""A web site on loopback whose pages a test sets."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: Message
    body: bytes


def reply(body="", content_type="text/html; charset=utf-8", status=200, **headers):
    if isinstance(body, dict):
        body, content_type = json.dumps(body), "application/json"
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    if content_type:
        headers["Content-Type"] = content_type
    return status, headers, body.encode() if isinstance(body, str) else body


def redirect(location):
    return reply(status=302, Location=location)


class Site(ThreadingHTTPServer):
    """A page is HTML, a `reply`, or a function from a request to one. A reply's body may be an iterator of bytes."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.pages, self.requests, self.connections = {}, [], 0
        self.port = self.server_port
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, path, page):
        self.pages[path] = page
        return self.url + path

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def __exit__(self, *exc_info):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        parts = urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, parts.path, dict(parse_qsl(parts.query)), self.headers, sent)
        self.server.requests.append(request)
        page = self.server.pages.get(parts.path, reply("Not here", status=404))
        page = page(request) if callable(page) else page
        status, headers, body = page if isinstance(page, tuple) else reply(page)
        with suppress(OSError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)

    do_POST = do_GET

    def log_message(self, *args):
        pass


def feed(*items):
    """Search results as RSS, from (title, link, description)."""
    entries = "".join(
        f"<item><title>{t}</title><link>{u}</link><description>{d}</description></item>" for t, u, d in items
    )
    return reply(
        f'<?xml version="1.0"?><rss version="2.0"><channel><title>Search</title>{entries}</channel></rss>', "text/xml"
    )


def pdf(*pages, password=None):
    from pypdf import PdfWriter
    from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

    def table(**entries):
        named = {key: NameObject(value) if isinstance(value, str) else value for key, value in entries.items()}
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in named.items()})

    writer, saved = PdfWriter(), BytesIO()
    for text in pages:
        page, content = writer.add_blank_page(400, 400), DecodedStreamObject()
        page[NameObject("/Resources")] = table(
            Font=table(F=table(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica"))
        )
        content.set_data(f"BT /F 12 Tf 20 300 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(saved)
    return saved.getvalue()
