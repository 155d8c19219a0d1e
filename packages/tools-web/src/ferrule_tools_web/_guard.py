"""Decides which addresses a model may reach."""

import os
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

import anyio.to_thread
import httpx2

from ferrule.errors import ConfigurationError
from ferrule_tools_web._errors import WebError

Address = IPv4Address | IPv6Address

MAX_URL_LENGTH = 8000

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# Some releases of Python call these global. The last is the platform endpoint that every Azure machine has.
_NOT_PUBLIC = [*map(ip_network, ["192.0.0.0/24", "192.88.99.0/24", "2002::/16", "3fff::/20", "168.63.129.16/32"])]
_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:(?!\d+(?:[/?#]|$))")
_HOST_NAME = re.compile(r"[\w-]+(\.[\w-]+)*")


def is_public(address: Address) -> bool:
    """Whether this is one host on the open internet. An IPv6 address that stands for an IPv4 one is judged as that."""
    if isinstance(address, IPv6Address):
        if address.ipv4_mapped or address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if address not in _GLOBAL_UNICAST:
            return False
    return address.is_global and not address.is_multicast and not any(address in network for network in _NOT_PUBLIC)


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


@dataclass(frozen=True)
class _Allowance:
    hosts: str | IPv4Network | IPv6Network
    port: int | None = None

    def covers(self, host: str, address: Address, port: int) -> bool:
        if self.port not in (None, port):
            return False
        if not isinstance(self.hosts, str):
            return address in self.hosts
        return host.endswith(self.hosts[1:]) if self.hosts.startswith("*") else host == self.hosts


class AddressGuard:
    """Permits public addresses, and those that `allow` lists; without it, those that FERRULE_WEB_ALLOW lists."""

    def __init__(self, allow: Iterable[str] | None = None) -> None:
        allow = os.environ.get("FERRULE_WEB_ALLOW", "") if allow is None else allow
        entries = allow.replace(",", " ").split() if isinstance(allow, str) else allow
        if not isinstance(entries, Iterable):
            raise ConfigurationError(f'allow must be a list, such as ["localhost:8000"], not {allow!r}.')
        self._allowances = [_allowance(str(entry).strip()) for entry in entries]

    @property
    def permits_all(self) -> bool:
        return _Allowance("*") in self._allowances

    def permits(self, host: str, address: Address, port: int) -> bool:
        name = host.lower().rstrip(".")
        return is_public(address) or any(each.covers(name, address, port) for each in self._allowances)

    async def resolve(self, host: str, port: int) -> list[str]:
        """The permitted addresses of a host. Connect to these, never to the name, which may resolve anew to others."""
        try:
            found = await anyio.to_thread.run_sync(_look_up, host, port, abandon_on_cancel=True)
        except (OSError, UnicodeError):
            raise WebError(f"The host {host!r} was not found: check its spelling, or search for the page.") from None
        if permitted := [str(address) for address in found if self.permits(host, address, port)]:
            return permitted
        place = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        raise WebError(
            f"{place} is not a public address, so it is blocked. "
            "Only the user can permit it, with the tool's allow= or FERRULE_WEB_ALLOW."
        )


def _look_up(host: str, port: int) -> list[Address]:
    with suppress(ValueError):
        return [ip_address(host)]
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ip_address(endpoint[0]) for *_, endpoint in found))


def _allowance(entry: str) -> _Allowance:
    if entry == "*":
        return _Allowance(entry)
    with suppress(ValueError):
        return _Allowance(ip_network(entry, strict=False))
    with suppress(WebError, httpx2.InvalidURL, ValueError):
        wildcard = "*." if entry.startswith("*.") else ""
        url = web_url(entry) if "://" in entry else httpx2.URL("//" + entry.removeprefix(wildcard))
        host, port = url.raw_host.decode().rstrip("."), port_of(url) if url.scheme else url.port
        if url.raw_path == b"/":
            with suppress(ValueError):
                return _Allowance(ip_network(host), port)
            if _HOST_NAME.fullmatch(host):
                return _Allowance(wildcard + host, port)
    raise ConfigurationError(
        f"{entry!r} cannot be allowed: write a host (wiki.corp, *.corp), an address or a network (10.0.0.0/8), "
        "with a port if you like (localhost:8000) but without a path."
    )
