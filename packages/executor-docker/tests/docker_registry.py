"""A loopback registry with one image of one layer. The engine trusts 127.0.0.1 without TLS."""

import gzip
import io
import json
import tarfile
import threading
from contextlib import contextmanager
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DOCKER = "application/vnd.docker"
MANIFEST = f"{DOCKER}.distribution.manifest.v2+json"


def digest(data):
    return f"sha256:{sha256(data).hexdigest()}"


def described(kind, data):
    return {"mediaType": f"{DOCKER}.{kind}", "size": len(data), "digest": digest(data)}


def documents(content, architecture):
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        entry = tarfile.TarInfo("content")
        entry.size = len(content)
        archive.addfile(entry, io.BytesIO(content))
    packed = gzip.compress(layer.getvalue())
    root = {"type": "layers", "diff_ids": [digest(layer.getvalue())]}
    config = json.dumps({"architecture": architecture, "os": "linux", "config": {}, "rootfs": root}).encode()
    parts = {
        "config": described("container.image.v1+json", config),
        "layers": [described("image.rootfs.diff.tar.gzip", packed)],
    }
    manifest = json.dumps({"schemaVersion": 2, "mediaType": MANIFEST, **parts}).encode()
    return {"": b"{}", "published": manifest} | {digest(data): data for data in (manifest, config, packed)}


@contextmanager
def registry(content, architecture):
    """Yields a repository whose only tag is "published"."""
    found = documents(content, architecture)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = found.get(self.path.rpartition("/")[2])
            self.send_response(200 if body else 404)
            body = body or b'{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}'
            self.send_header("Content-Type", MANIFEST if body is found["published"] else "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Docker-Content-Digest", digest(body))
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}/sample"
        server.shutdown()
