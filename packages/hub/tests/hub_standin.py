"""A loopback stand-in for the part of the Hugging Face Hub that holds Spaces and collections."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_standin"
SPACE = re.compile(r"(?:/api)?/spaces/([^/]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?")


@dataclass
class Space:
    private: bool = False
    commits: dict = field(default_factory=dict)
    branches: dict = field(default_factory=dict)
    messages: list = field(default_factory=list)

    def files(self, revision="main"):
        return self.commits.get(self.branches.get(revision, revision))

    def commit(self, files, branch="main"):
        files = (self.files() or {}) | files
        self.commits[sha := hashlib.sha1(repr(files).encode()).hexdigest()] = files
        self.branches[branch] = sha
        return sha


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spaces, self.collections, self.requests = {}, {}, []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append(path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_owner = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if self.command == "POST" and not is_owner:
            return self.reply({"error": "Invalid credentials"}, 401)
        if path == "/api/repos/create":
            return self.create(json.loads(self.body))
        if (slug := path.removeprefix("/api/collections/")) in hub.collections:
            return self.collection(slug)
        name, action, revision, file = match.groups("") if (match := SPACE.fullmatch(path)) else [""] * 4
        space, revision = hub.spaces.get(name), unquote(revision) or "main"
        if space is None or (space.private and not is_owner):
            return self.reply({"error": "Repository not found"}, 404, {"X-Error-Code": "RepoNotFound"})
        if space.files(revision) is None:
            return self.reply({"error": "Invalid rev id"}, 404, {"X-Error-Code": "RevisionNotFound"})
        return getattr(self, action or "revision")(name, space, revision, unquote(file))

    do_HEAD = do_POST = do_GET

    def create(self, request):
        assert (request["type"], request["sdk"]) == ("space", "gradio")
        name = f"{request['organization'] or 'me'}/{request['name']}"
        status = 409 if name in self.server.spaces else 200
        if status == 200:
            self.server.spaces[name] = space = Space(private=request.get("visibility") == "private")
            space.commit({"README.md": b"---\nsdk: gradio\n---\n"})
        self.reply({"url": f"{self.server.url}/spaces/{name}"}, status)

    def collection(self, slug):
        items = [{"_id": name, "id": name, "type": kind, "position": 0} for kind, name in self.server.collections[slug]]
        about = {"slug": slug, "title": "", "owner": {}, "lastUpdated": "2026-01-01T00:00:00.000Z", "theme": ""}
        self.reply(about | {"items": items, "position": 0, "private": False, "upvotes": 0})

    def revision(self, name, space, revision, _):
        siblings = [{"rfilename": path} for path in space.files(revision)]
        sha = space.branches.get(revision, revision)
        self.reply({"id": name, "sha": sha, "private": space.private, "siblings": siblings})

    def tree(self, name, space, revision, _):
        files = space.files(revision).items()
        self.reply([{"type": "file", "oid": etag(body), "path": path, "size": len(body)} for path, body in files])

    def resolve(self, name, space, revision, file):
        body = space.files(revision)[file]
        self.reply(body, headers={"ETag": etag(body), "X-Repo-Commit": space.branches.get(revision, revision)})

    def preupload(self, *_):
        files = json.loads(self.body)["files"]
        self.reply(
            {"files": [{"path": each["path"], "uploadMode": "regular", "shouldIgnore": False} for each in files]}
        )

    def commit(self, name, space, *_):
        header, *files = (json.loads(line)["value"] for line in self.body.splitlines())
        is_proposal = "create_pr=1" in self.path
        contents = {each["path"]: base64.b64decode(each["content"]) for each in files}
        sha = space.commit(contents, "refs/pr/1" if is_proposal else "main")
        space.messages.append(header["summary"])
        url = f"{self.server.url}/spaces/{name}"
        proposal = {"pullRequestUrl": f"{url}/discussions/1"} if is_proposal else {}
        self.reply({"commitUrl": f"{url}/commit/{sha}", "commitOid": sha, **proposal})

    def reply(self, content, status=200, headers=None):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "Content-Type": "application/json", **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *args):
        """Stay silent."""


def etag(body):
    return hashlib.sha1(body).hexdigest()
