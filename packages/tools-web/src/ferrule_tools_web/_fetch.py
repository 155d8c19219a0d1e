"""One HTTP request, within limits of size, time and redirects."""

import os
import ssl
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import anyio
import httpx2
from anyio.from_thread import start_blocking_portal

from ferrule_tools_web._errors import WebError
from ferrule_tools_web._guard import AddressGuard, port_of, web_url
from ferrule_tools_web._settings import header_value
from ferrule_tools_web._waiting import result_of

MAX_BYTES = 20_000_000
MAX_REDIRECTS = 10
TIMEOUT = 30.0
USER_AGENT = f"Mozilla/5.0 (compatible; Ferrule/{version('ferrule-tools-web')})"

_CONNECT_SECONDS = 10  # for each address of a host, so that a dead one leaves time for the next


def default_user_agent() -> str:
    """With the user's contact, if there is one: Wikimedia allows a program without one ten requests a minute."""
    contact = header_value(os.environ.get("FERRULE_WEB_CONTACT", ""), "FERRULE_WEB_CONTACT")
    return f"{USER_AGENT.removesuffix(')')}; {contact})" if contact else USER_AGENT


@dataclass(frozen=True)
class Download:
    """`url` is where the redirects ended."""

    url: str
    status: int
    headers: httpx2.Headers
    body: bytes

    @property
    def status_text(self) -> str:
        return f"HTTP {self.status} {httpx2.codes.get_reason_phrase(self.status)}".strip()


@dataclass(frozen=True)
class Fetcher:
    """With a `guard`, it connects only to the addresses that the guard gives, and so uses no proxy."""

    guard: AddressGuard | None = None
    timeout: float = TIMEOUT
    max_bytes: int = MAX_BYTES
    max_redirects: int = MAX_REDIRECTS

    def fetch(self, url: str, method: str = "GET", params: dict[str, Any] | None = None, **options: Any) -> Download:
        """`options` are those of an httpx request. Messages name only the host, since a URL may hold a key."""
        target = web_url(url).copy_merge_params(params) if params else web_url(url)
        # Only async code can be cut short while a server drips its answer, and the caller may be in an event loop.
        with start_blocking_portal() as portal:
            return result_of(portal.start_task_soon(partial(self._fetch, target, method, **options)))

    async def _fetch(self, url: httpx2.URL, method: str, **options: Any) -> Download:
        transport = _GuardedTransport(self.guard) if self.guard and not self.guard.permits_all else None
        headers, patience = {"User-Agent": default_user_agent()}, httpx2.Timeout(None, connect=_CONNECT_SECONDS)
        try:
            with anyio.fail_after(self.timeout):
                client = httpx2.AsyncClient(transport=transport, verify=_tls(), headers=headers, timeout=patience)
                async with client:
                    return await self._follow(client, client.build_request(method, url, **options))
        except (TimeoutError, httpx2.TimeoutException):
            raise WebError(f"{url.host} took too long (the limit is {self.timeout:g} s): try again later.") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError, OSError) as error:
            reason = str(error)[:200].rstrip(".") or type(error).__name__
            raise WebError(f"The request to {url.host} failed ({reason}): check the address, or try later.") from None

    async def _follow(self, client: httpx2.AsyncClient, request: httpx2.Request) -> Download:
        for _ in range(self.max_redirects + 1):
            response = await client.send(request, stream=True)
            try:
                if response.next_request is None or not self.max_redirects:
                    return Download(
                        str(request.url), response.status_code, response.headers, await self._read(response)
                    )
            finally:
                await response.aclose()
            request = response.next_request
            web_url(str(request.url))
        raise WebError(f"{request.url.host} redirects more than {self.max_redirects} times: try another page.")

    async def _read(self, response: httpx2.Response) -> bytes:
        too_large = WebError(f"The document is larger than the limit of {self.max_bytes:,} bytes: find a smaller one.")
        if int(response.headers.get("content-length", "0").partition(",")[0]) > self.max_bytes:
            raise too_large
        body = bytearray()
        async for chunk in response.aiter_bytes():  # decompressed a mebibyte at a time
            body += chunk
            if len(body) > self.max_bytes:
                raise too_large
        return bytes(body)


class _GuardedTransport(httpx2.AsyncHTTPTransport):
    """Sends each request to a checked address. The Host header and the certificate check keep to the name."""

    def __init__(self, guard: AddressGuard) -> None:
        # A connection that was verified for one name must not be used again for another at the same address.
        super().__init__(verify=_tls(), limits=httpx2.Limits(max_keepalive_connections=0))
        self._guard = guard

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        *others, last = map(str, await self._guard.resolve(request.url.raw_host.decode(), port_of(request.url)))
        for address in others:
            try:
                return await self._send_to(address, request)
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                continue
        return await self._send_to(last, request)

    async def _send_to(self, address: str, request: httpx2.Request) -> httpx2.Response:
        pinned = httpx2.Request(
            request.method,
            request.url.copy_with(host=address),
            headers=request.headers,
            stream=request.stream,
            extensions={**request.extensions, "sni_hostname": request.url.raw_host.decode().rstrip(".")},
        )
        return await super().handle_async_request(pinned)


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
