"""A loopback stand-in for a model provider: scripted replies and faults, in whichever wire format a subclass speaks."""

import json
import re
import select
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self, TypeAlias

__all__ = ["Call", "Fault", "ModelServer", "Reply", "Request", "Scripted"]

_POLL_SECONDS = 0.02
_CACHE_MARKERS = re.compile(rb', ?"cache_control": ?{[^}]*}|, ?{"cachePoint": ?{[^}]*}}')


@dataclass
class Call:
    """A native tool call."""

    name: str
    arguments: Any
    id: str = "call_1"


@dataclass
class Reply:
    """What the model says.

    Attributes:
        finish_reason: "stop", "length" or "refusal". With `calls`, "stop" is sent as the format has it for calls.
            In the chat format, "" sends none, as some gateways do.
        piece_size: The characters in each piece of a stream.
        trouble: After half of the reply: "drop" the connection, "end" the body as if it were whole, "stall" until the
            client leaves, or "trickle" the last piece again and again until it leaves.
        extra: More fields for the message, in the server's own format.
    """

    text: str = ""
    calls: Sequence[Call] = ()
    reasoning: str = ""
    finish_reason: str = "stop"
    input_tokens: int = 11
    output_tokens: int = 7
    cached_tokens: int = 0
    piece_size: int = 4
    trouble: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)

    def pieces(self, text: str) -> list[str]:
        return [text[start : start + self.piece_size] for start in range(0, len(text), self.piece_size)]


@dataclass
class Fault:
    """An HTTP error. `body`, if given, is sent as it is."""

    status: int
    message: str = "Something went wrong."
    code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None


@dataclass
class Request:
    """A request as it arrived. Header names are in lower case. `abandoned` is set if the client left early."""

    path: str
    headers: dict[str, str]
    raw: bytes
    body: dict[str, Any]
    abandoned: threading.Event = field(default_factory=threading.Event)


Scripted: TypeAlias = str | Reply | Fault | Callable[[Request], str | Reply | Fault]


class ModelServer:
    """Answers each request with the next item of `script`, then with `default`. Use it in a `with` block."""

    stream_type = "text/event-stream"
    base_path = ""

    def __init__(self, *script: Scripted, default: Scripted | None = None) -> None:
        self.script = deque(script)
        self.default = Fault(400, "The stand-in has no more replies.") if default is None else default
        self.requests: list[Request] = []
        self._arrival = threading.Condition()
        self._http = _Server(self)
        self.url = f"http://127.0.0.1:{self._http.server_port}{self.base_path}"

    def queue(self, *script: Scripted) -> None:
        self.script.extend(script)

    def wait_for_requests(self, count: int, timeout: float = 60) -> None:
        with self._arrival:
            if not self._arrival.wait_for(lambda: len(self.requests) >= count, timeout):
                raise TimeoutError(f"Only {len(self.requests)} of {count} requests arrived.")

    def wants_stream(self, request: Request) -> bool:
        return bool(request.body.get("stream"))

    def check(self, request: Request) -> Fault | None:
        """The provider's answer to a request that breaks one of its rules. Such a request uses up no scripted reply."""
        return None

    def whole(self, reply: Reply, request: Request) -> Any:
        """The JSON body of a reply that is not streamed."""
        raise NotImplementedError

    def events(self, reply: Reply, request: Request) -> Iterable[bytes]:
        """The frames of a streamed reply."""
        raise NotImplementedError

    def error(self, fault: Fault) -> Any:
        """The JSON body of a fault."""
        raise NotImplementedError

    def error_headers(self, fault: Fault) -> Mapping[str, str]:
        return fault.headers

    def cached_prefix(self, request: Request) -> str:
        """What a prompt cache is keyed on, as it was written: the other parameters, then each message; no markers."""
        body = json.loads(_CACHE_MARKERS.sub(b"", request.raw))
        messages = body.pop("messages")
        return "\n".join(map(json.dumps, [body, *messages]))

    def __enter__(self) -> Self:
        threading.Thread(target=self._http.serve_forever, args=[_POLL_SECONDS], daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._http.closing.set()
        self._http.shutdown()
        self._http.server_close()

    def _answer(self, request: Request) -> Reply | Fault:
        refusal = self.check(request)
        with self._arrival:
            self.requests.append(request)
            scripted = refusal or (self.script.popleft() if self.script else self.default)
            self._arrival.notify_all()
        answer = scripted(request) if callable(scripted) else scripted
        return Reply(answer) if isinstance(answer, str) else answer


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, stand_in: ModelServer) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.stand_in = stand_in
        self.closing = threading.Event()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self._request: Request | None = None
        try:
            super().handle()
        except ConnectionError:
            if self._request:
                self._request.abandoned.set()

    def do_POST(self) -> None:
        stand_in = self.server.stand_in
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = self._request = Request(self.path, headers, raw, json.loads(raw))
        answer = stand_in._answer(request)
        if isinstance(answer, Fault):
            body = json.dumps(stand_in.error(answer)).encode() if answer.body is None else answer.body
            self._begin(answer.status, {"Content-Length": str(len(body)), **stand_in.error_headers(answer)})
            self.wfile.write(body)
        elif stand_in.wants_stream(request):
            self._begin(200, {"Content-Type": stand_in.stream_type, "Transfer-Encoding": "chunked"})
            self._send_chunks(list(stand_in.events(answer, request)), answer.trouble)
        else:
            body = json.dumps(stand_in.whole(answer, request)).encode()
            self._begin(200, {"Transfer-Encoding": "chunked"})
            self._send_chunks([body[: len(body) // 2], body[len(body) // 2 :]], answer.trouble)
        self._request = None

    def _begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_chunks(self, chunks: list[bytes], trouble: str | None) -> None:
        sent = chunks[: len(chunks) // 2] if trouble else chunks
        for chunk in sent:
            self._send_chunk(chunk)
        if trouble in (None, "end"):
            self._send_chunk(b"")
            return
        self.close_connection = True
        while trouble != "drop" and not self.server.closing.is_set():
            if select.select([self.connection], [], [], _POLL_SECONDS)[0]:
                if not self.connection.recv(1, socket.MSG_PEEK):
                    raise ConnectionAbortedError
            elif trouble == "trickle":
                self._send_chunk(sent[-1])

    def _send_chunk(self, chunk: bytes) -> None:
        self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    def log_message(self, format: str, *args: Any) -> None:
        """Stay silent."""
