"""Which addresses are public, and which hosts an allow-list names."""

import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Self, TypeAlias
from urllib.parse import urlsplit

import idna

from ferrule.errors import ConfigurationError
from ferrule_sandbox.description import describe_hosts

Address: TypeAlias = IPv4Address | IPv6Address

MAX_ENTRIES = 1000

_DEFAULT_PORTS = {"http": 80, "https": 443}
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# Some releases of Python call these global. The last is the platform endpoint that every Azure machine has.
_NOT_PUBLIC = [*map(ip_network, ["192.0.0.0/24", "192.88.99.0/24", "2002::/16", "3fff::/20", "168.63.129.16/32"])]
_HOST_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_MAX_NAME = 253


class Refusal(Exception):
    """A connection was not made. The message is written for the model, and `status` is what a proxy answers."""

    def __init__(self, message: str, status: int = 403) -> None:
        super().__init__(message)
        self.status = status


def is_public(address: Address) -> bool:
    """Whether this is one host on the open internet. An IPv6 address that stands for an IPv4 one is judged as that."""
    if isinstance(address, IPv6Address):
        if address.ipv4_mapped or address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if address not in _GLOBAL_UNICAST:
            return False
    return address.is_global and not address.is_multicast and not any(address in network for network in _NOT_PUBLIC)


def look_up(host: str, port: int) -> list[Address]:
    """Blocks. Connect to these, never to the name, which may resolve anew to others."""
    if address := _as_address(host):
        return [address]
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise Refusal(f"The host {host!r} was not found: check its spelling.", 502) from None
    return list(dict.fromkeys(_unmapped(ip_address(place[0])) for *_, place in found))


def endpoint(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def host_and_port(url: str) -> tuple[str, int | None]:
    """Of "//host:port" or a web URL. A host has one spelling: ASCII, in lower case, with no final dot.

    Raises `ValueError` if it is neither.
    """
    parts = urlsplit(url)
    if parts.scheme not in ("", *_DEFAULT_PORTS) or "@" in parts.netloc or "%" in parts.netloc or parts.port == 0:
        raise ValueError(url)
    host = parts.hostname or ""
    if address := _as_address(host):
        host = str(address)
    else:
        host = (host if host.isascii() else idna.encode(host, uts46=True).decode()).removesuffix(".")
        if len(host) > _MAX_NAME or not _HOST_NAME.fullmatch(host):
            raise ValueError(url)
    return host, parts.port or _DEFAULT_PORTS.get(parts.scheme)


@dataclass(frozen=True)
class HostRule:
    """One entry of a list: a name, "*.name" or "*", or else addresses. Without a `port` it covers every port."""

    hosts: str | IPv4Network | IPv6Network
    port: int | None = None

    @classmethod
    def parse(cls, entry: object) -> Self:
        if isinstance(entry, str) and (text := entry.strip()).isprintable():
            with suppress(ValueError):
                return cls._parse(text)
        raise ConfigurationError(
            f"{entry!r} cannot be allowed: write a host (api.example.com, *.example.org), an address or a network "
            "(10.0.0.0/8), with a port if you like (localhost:8000) but without a path."
        )

    @classmethod
    def _parse(cls, text: str) -> Self:
        if text == "*":
            return cls(text)
        with suppress(ValueError):
            return cls(ip_network(_as_address(text) or text, strict=False))
        wildcard = "*." if text.startswith("*.") else ""
        url = text if "://" in text else "//" + text.removeprefix(wildcard)
        host, port = host_and_port(url)
        address = _as_address(host)
        if url.partition("//")[2].removesuffix("/") != urlsplit(url).netloc or (address and wildcard):
            raise ValueError(text)
        return cls(ip_network(address) if address else wildcard + host, port)

    def covers_name(self, name: str, port: int) -> bool:
        if self.port not in (None, port) or not isinstance(self.hosts, str):
            return False
        return name.endswith(self.hosts[1:]) if self.hosts.startswith("*") else name == self.hosts

    def covers_address(self, address: Address, port: int) -> bool:
        return self.port in (None, port) and not isinstance(self.hosts, str) and address in self.hosts

    def __str__(self) -> str:
        hosts = self.hosts
        text = str(hosts if isinstance(hosts, str) or hosts.num_addresses > 1 else hosts.network_address)
        return text if self.port is None else endpoint(text, self.port)


class AllowList:
    """The hosts that code may reach. A listed name leads to an address that is not public only if that is listed."""

    def __init__(self, entries: Iterable[object]) -> None:
        self.rules = list(dict.fromkeys(map(HostRule.parse, entries)))
        if len(self.rules) > MAX_ENTRIES:
            raise ConfigurationError(f"network may list {MAX_ENTRIES:,} hosts: join some with *.example.org.")

    def describe(self) -> str:
        return describe_hosts(list(map(str, self.rules)))

    def check(self, host: str, port: int) -> None:
        """Before any look-up, which would itself carry the name out. Raises `Refusal`."""
        if address := _as_address(host):
            is_listed = self._lists(address, port) or (HostRule("*") in self.rules and is_public(address))
        else:
            is_listed = any(rule.covers_name(host, port) for rule in self.rules)
        if not is_listed:
            raise Refusal(f"{endpoint(host, port)} is not on the allow-list. {self.describe()}")

    def permitted(self, host: str, port: int, found: Iterable[Address]) -> list[Address]:
        """Those of a listed host's addresses that may be used. Raises `Refusal` if there are none."""
        names_loopback = host == "localhost" and any(HostRule(host, each) in self.rules for each in (None, port))
        if addresses := [
            address
            for address in found
            if is_public(address) or self._lists(address, port) or (names_loopback and address.is_loopback)
        ]:
            return addresses
        raise Refusal(
            f"{endpoint(host, port)} has an address that is not public, and only the user can permit that, by listing "
            f"the address too. {self.describe()}"
        )

    def _lists(self, address: Address, port: int) -> bool:
        return any(rule.covers_address(address, port) for rule in self.rules)


def _as_address(host: str) -> Address | None:
    with suppress(ValueError):
        return _unmapped(ip_address(host))
    return None


def _unmapped(address: Address) -> Address:
    return (address.ipv4_mapped if isinstance(address, IPv6Address) else None) or address
