"""Pickles HTTP clients that are at rest. They come back with their settings and cookies, and connect anew."""

from __future__ import annotations

import re
from pickle import PicklingError
from typing import Any

from .resources import Reduced

# A context does not tell whether it was given any of these.
_CUSTOMIZED = re.compile(r"\bcert\s*=|load_cert_chain|capath|set_(ciphers|ecdh|alpn)|sni_callback|keylog")
_OF_A_CONTEXT = ("check_hostname", "verify_mode", "verify_flags", "options", "minimum_version", "maximum_version")


def is_part_of_a_client(kind: type) -> bool:
    is_pool = kind.__module__ == "httpcore" and kind.__name__.endswith(("ConnectionPool", "Proxy"))
    return is_pool or (kind.__module__, kind.__name__) == ("ssl", "SSLContext")


def reduce_part(value: Any, source: str) -> Reduced:
    """`source` is all the code that has run."""
    if type(value).__name__ != "SSLContext":
        if value._requests:
            raise PicklingError("A client with a request under way cannot be pickled.")
        return object.__new__, (type(value),), {**vars(value), "_connections": []}
    authorities = value.get_ca_certs(binary_form=True)
    # Certificates in a directory are loaded only when they are needed, and those of no authority are not listed.
    is_complete = 0 < len(authorities) == value.cert_store_stats()["x509"]
    if _CUSTOMIZED.search(source) or (value.verify_mode and not is_complete):
        raise PicklingError("A TLS context with certificates or settings of its own cannot be pickled.")
    return _context, (value.protocol, b"".join(authorities), {name: getattr(value, name) for name in _OF_A_CONTEXT})


def _context(protocol: int, authorities: bytes, settings: dict[str, Any]) -> Any:
    import ssl

    context = ssl.SSLContext(protocol)
    if authorities:
        context.load_verify_locations(cadata=authorities)
    for name, setting in settings.items():
        setattr(context, name, setting)
    return context
