"""Reads what an SDK raised, and says what it means."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from ferrule.errors import ContextOverflowError, ModelAccessError, ModelError, ModelRefusal, TransientModelError
from ferrule.messages import parse_json_if_needed
from ferrule.utils import printable
from ferrule_providers import _wordings as wordings

Network = Literal["untrusted", "silent", "unreachable", "timeout", "broken"]

_LONGEST_READ = 4000
_LONGEST_QUOTE = 400
_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}

# SDKs wrap the errors of several HTTP libraries, none of which this package imports, so they are known by name.
_NETWORK_ERRORS: dict[Network, re.Pattern[str]] = {
    "untrusted": re.compile("SSLCertVerificationError"),
    "unreachable": re.compile("ConnectionRefusedError|gaierror|ConnectError|ClientConnectorError|NewConnectionError"),
    "silent": re.compile("Connect(ion)?Timeout"),
    "timeout": re.compile("Timeout"),
    "broken": re.compile("Connection(Error|Closed)|^(Remote)?ProtocolError|(Read|Write|Payload|JSONDecode)Error"),
}


@dataclass
class Failure:
    """A failed request, in terms that hold for every provider.

    Attributes:
        message: The provider's own words.
        details: Error codes and the like, which are searched but not shown.
        network: What went wrong below HTTP, if anything.
    """

    message: str
    status: int | None = None
    details: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    network: Network | None = None

    @classmethod
    def from_exception(cls, error: BaseException) -> Failure:
        """Read the errors of SDKs that are built on httpx, requests or aiohttp."""
        response = getattr(error, "response", None)
        status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
        body = getattr(error, "body", None)
        if body is None:
            with suppress(Exception):  # there is no response, or its body was never read
                body = response.text  # type: ignore[union-attr]
        if isinstance(status, int):
            return cls.from_body(body or str(error), status, getattr(response, "headers", None) or {})
        if body:
            return cls.from_body(body)
        network = cls.network_fault(error)
        return cls(str(error) if network else f"{type(error).__name__}: {error}", network=network)

    @classmethod
    def from_body(cls, body: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> Failure:
        """Read an error body. One with no `status` came inside a reply that had begun well."""
        if isinstance(body, str):
            with suppress(ValueError, RecursionError):
                body = json.loads(body)
        if status is None:
            inner = body.get("error", body) if isinstance(body, Mapping) else None
            code = str(inner.get("code")) if isinstance(inner, Mapping) else ""
            status = int(code) if re.fullmatch(r"[45]\d\d", code) else 500
        return cls(_message_in(body), status, str(body), headers or {})

    @staticmethod
    def causes(error: BaseException) -> Iterator[BaseException]:
        """An exception, then each that led to it."""
        seen: set[int] = set()
        cause: BaseException | None = error
        while cause is not None and id(cause) not in seen:
            seen.add(id(cause))
            yield cause
            cause = cause.__cause__ or cause.__context__

    @staticmethod
    def network_fault(error: BaseException) -> Network | None:
        """The network fault among an exception and its causes."""
        names = [kind.__name__ for cause in Failure.causes(error) for kind in type(cause).__mro__]
        return next((fault for fault, known in _NETWORK_ERRORS.items() if any(map(known.search, names))), None)

    @property
    def text(self) -> str:
        return f"{self.message[:_LONGEST_READ]} {self.details[:_LONGEST_READ]}"

    @property
    def lacks_vision(self) -> bool:
        """Whether the provider says that the model takes no images at all."""
        return wordings.NO_VISION.search(self.text) is not None

    @property
    def retry_after(self) -> float | None:
        """The seconds that the provider asks for, in a header or in words."""
        headers = {name.lower(): value for name, value in self.headers.items()}
        for name, unit in [("retry-after-ms", 0.001), ("retry-after", 1.0)]:
            with suppress(KeyError, ValueError):
                if math.isfinite(seconds := float(headers[name]) * unit):
                    return max(seconds, 0.0)
        with suppress(KeyError, ValueError):
            return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0.0)
        asked = wordings.TRY_AGAIN.search(self.text)
        parts = wordings.DURATION.findall(asked[1]) if asked else ()
        return sum(float(number) * _SECONDS[unit.lower()] for number, unit in parts) if asked else None

    def explain(self, server: str, model_id: str | None, key_advice: str, ever_answered: bool) -> ModelError:
        """The error to raise. `server` starts its sentence."""
        said = _quote(self.message)
        if self.network:
            return self._explain_network(server, said, ever_answered)
        if wordings.MALFORMED_CALL.search(self.text):  # first, as the error may quote anything that the model wrote
            return malformed_call(model_id, self.message)
        if self.lacks_vision:
            return ModelError(f"{model_id} cannot see images ({said}): leave them out, or use a model with vision.")
        if self.status is None:
            return ModelError(f"The request to {model_id} failed ({said}).")
        said = f"HTTP {self.status}: {said}" if said else f"HTTP {self.status}"
        if self.status in (400, 403, 422, 451) and wordings.FILTERED.search(self.text):
            return ModelRefusal(f"The provider's filter refused the request ({said}): reword the task.")
        if too_large := wordings.OVER_RATE_LIMIT.search(self.text):
            return ContextOverflowError(
                f"The request is over this account's limit for {model_id} ({said}): shorten it or raise the limit.",
                limit=int(too_large[1]) if too_large[1] else None,
            )
        wait = self.retry_after
        # Some providers use the words of a spent quota for a limit per minute, but then they name a time.
        if self.status == 402 or (wordings.QUOTA.search(self.text) and (wait is None or "insufficient" in self.text)):
            return ModelAccessError(f"{server} says that the quota is spent ({said}): add credit or use another key.")
        if self.status in (401, 403) or wordings.BAD_KEY.search(self.text):
            return ModelAccessError(f"{server} rejected the credentials ({said}): {key_advice}.")
        if self.status == 429 or (self.status >= 500 and wordings.RATE_LIMIT.search(self.text)):
            pause = f"wait {math.ceil(wait):,} s" if wait else "wait"
            return TransientModelError(
                f"{server} is limiting requests ({said}): {pause}, or set requests_per_minute.",
                retry_after=wait,
                rate_limited=True,
            )
        if self.status == 413 or wordings.OVERFLOW.search(self.text):
            limit = wordings.LIMIT.search(self.text)
            return ContextOverflowError(
                f"The request is too long for {model_id} ({said}): shorten it or use a model with a longer context.",
                limit=int((limit[1] or limit[2]).replace(",", "")) if limit else None,
            )
        if self.status in (408, 409, 425) or (self.status >= 500 and self.status != 501):
            return TransientModelError(f"{server} failed ({said}): try again later.", retry_after=wait)
        if self.status == 404:
            return ModelError(f"{server} does not serve {model_id!r} ({said}): check the model's id and the address.")
        return ModelError(f"{server} refused the request ({said}): check the model's id and its options.")

    def _explain_network(self, server: str, said: str, ever_answered: bool) -> ModelError:
        if self.network == "untrusted":
            return ModelError(f"{server} has an untrusted certificate: check the address, or set SSL_CERT_FILE.")
        if self.network == "timeout":
            return TransientModelError(f"{server} did not answer in time: try again, or raise the timeout.")
        if self.network == "broken":
            return TransientModelError(f"{server} broke off its reply ({said}): try again.")
        # An address that has never answered, and lets the connection time out, would cost that time at each attempt.
        kind = ModelError if self.network == "silent" and not ever_answered else TransientModelError
        return kind(f"{server} cannot be reached: check the address, the network and that the server is running.")


class MalformedCall(TransientModelError):
    """The provider could not read the model's call. Nothing has run, so the model may try again at once."""

    said = ""


def malformed_call(model_id: str | None, said: str) -> TransientModelError:
    """The error to raise for a call that the provider could not read. The model is told, and gets another try."""
    error = MalformedCall(
        f"{model_id} wrote a tool call that its provider could not read ({_quote(said)}): try again, or use a model "
        "that is better at calling tools.",
        retry_after=0.0,
    )
    error.said = _quote(said)
    return error


def _message_in(body: Any) -> str:
    if isinstance(body, list) and body:
        return _message_in(body[0])
    if isinstance(body, Mapping):
        if isinstance(passed_on := body.get("metadata"), Mapping) and passed_on.get("raw"):  # by OpenRouter
            return _message_in(parse_json_if_needed(passed_on["raw"]))
        for name in ("error", "message", "Message", "detail"):
            if body.get(name):
                return _message_in(body[name])
    return str(body)


def _quote(message: str) -> str:
    """A provider's text as part of one line. Of an HTML page, only the title is worth showing."""
    message = message[:_LONGEST_READ]
    if re.match(r"\s*<[!?a-zA-Z]", message):
        title = re.search(r"<title>([^<]*)", message, re.IGNORECASE)
        message = title[1] if title else "a web page"
    line = printable(" ".join(message.split())).rstrip(".")
    return line if len(line) <= _LONGEST_QUOTE else f"{line[:_LONGEST_QUOTE]}..."
