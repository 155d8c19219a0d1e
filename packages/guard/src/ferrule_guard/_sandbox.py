"""What code can do in its sandbox without passing a review. An executor that does not say is taken to allow it."""

from __future__ import annotations

from typing import Any

from ferrule.registry import keywords_of


def has_open_network(executor: Any) -> bool:
    network = getattr(executor, "network", False)
    return bool(network) and not isinstance(network, list)


def has_network(executor: Any) -> bool:
    return bool(getattr(executor, "network", False))


def unseen_network(executor: Any) -> str | None:
    """Why code can read from the network and write to it unseen, if it can."""
    if not getattr(executor, "confined", False):
        return f"{type(executor).__name__} does not confine code here"
    if has_open_network(executor) or (has_network(executor) and not getattr(executor, "uses_proxy", False)):
        return f"{type(executor).__name__} does not report connections"
    return None


def writable_paths(executor: Any) -> list[str]:
    if hasattr(executor, "write"):
        return [str(path) for path in executor.write]
    return ["whatever write= names"] if "write" in keywords_of(type(executor))[0] else []
