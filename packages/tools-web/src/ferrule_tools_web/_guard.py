"""Decides which addresses a model may reach."""

import os
import re
from collections.abc import Iterable

import anyio.to_thread
import httpx2

from ferrule.errors import ConfigurationError
from ferrule_sandbox.network import Address, HostRule, Refusal, endpoint, is_public, look_up
from ferrule_tools_web._errors import WebError

MAX_URL_LENGTH = 8000

_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:(?!\d+(?:[/?#]|$))")


def web_url(text: str) -> httpx2.URL:
    """An http or https URL from what a model wrote. Without a scheme, it is https."""
    if len(text) > MAX_URL_LENGTH:
        raise WebError(f"A URL may have at most {MAX_URL_LENGTH:,} characters.")
    text = text.strip().removeprefix("<").removesuffix(">")
    try:
        url = httpx2.URL(text if _SCHEME.match(text) else "https://" + text.removeprefix("//"))
        if url.scheme in ("http", "https") and url.host and "%" not in url.host and 0 <= (url.port or 0) < 2**16:
            return url
    except (httpx2.InvalidURL, ValueError):
        pass
    raise WebError(f"{text[:200]!r} is not a web address: give a whole URL that starts with http:// or https://.")


def port_of(url: httpx2.URL) -> int:
    return {"http": 80, "https": 443}[url.scheme] if url.port is None else url.port


class AddressGuard:
    """Permits public addresses, and those that `allow` lists; without it, those that FERRULE_WEB_ALLOW lists."""

    def __init__(self, allow: Iterable[str] | None = None) -> None:
        allow = os.environ.get("FERRULE_WEB_ALLOW", "") if allow is None else allow
        entries = allow.replace(",", " ").split() if isinstance(allow, str) else allow
        if not isinstance(entries, Iterable):
            raise ConfigurationError(f'allow must be a list, such as ["localhost:8000"], not {allow!r}.')
        self._rules = [HostRule.parse(str(entry)) for entry in entries]

    @property
    def permits_all(self) -> bool:
        return HostRule("*") in self._rules

    def permits(self, host: str, address: Address, port: int) -> bool:
        name = host.lower().rstrip(".")
        listed = (rule.covers_name(name, port) or rule.covers_address(address, port) for rule in self._rules)
        return is_public(address) or any(listed)

    async def resolve(self, host: str, port: int) -> list[Address]:
        """The permitted addresses of a host. Connect to these, never to the name, which may resolve anew to others."""
        try:
            found = await anyio.to_thread.run_sync(look_up, host, port, abandon_on_cancel=True)
        except Refusal:
            raise WebError(f"The host {host!r} was not found: check its spelling, or search for the page.") from None
        if permitted := [address for address in found if self.permits(host, address, port)]:
            return permitted
        raise WebError(
            f"{endpoint(host, port)} is not a public address, so it is blocked. "
            "Only the user can permit it, with the tool's allow= or FERRULE_WEB_ALLOW."
        )
