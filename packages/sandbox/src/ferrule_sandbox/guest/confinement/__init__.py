"""Confines the calling process and all that it starts, as far as this kernel can."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from . import landlock, seatbelt, seccomp
from .kernel import drop_privileges, libc

FILES = "keep code away from your files"
FILE_DETAILS = "keep code from changing the permissions and times of your files"
NETWORK = "keep code away from sockets"
PROCESSES = "keep code from reading, tracing or signalling other processes"
SIGNALS = "keep code from signalling other processes"


def confine(settings: dict[str, Any], brokered: bool = True) -> tuple[list[str], int | None]:
    """What could not be enforced, and the descriptor on which the kernel asks the broker.

    `settings["confine"]` has the paths to "read", to "list" and to "connect" to, and may limit the kernel's
    "features" that are used, or ask for macOS's "seatbelt". Without it the worker is in a container, which is the
    boundary. What this does not name as a gap is only a claim, which the host checks.
    """
    if (plan := settings.get("confine")) is None:
        return [], None
    features = plan.get("features", {})
    if plan.get("seatbelt"):
        seatbelt.apply(seatbelt.profile(settings))
        return [], None
    if not (libc() and features.get("linux", True)):
        return [FILES, NETWORK, PROCESSES], None
    abi = min(landlock.version(), features.get("landlock", landlock.UNIX_SOCKETS_ABI))
    drop_privileges(keep_file_access=abi > 0)
    if abi:
        landlock.restrict(landlock.ruleset(abi, _grants(abi, settings), settings["network"]))
    filtered, listener = False, None
    if features.get("seccomp", True):
        with suppress(OSError):
            brokered = brokered and features.get("broker", True)
            policy = _policy(abi, settings["network"], bool(settings["write"]), brokered)
            listener = seccomp.install(policy._replace(proxied="allowed_hosts" in settings))
            filtered = True
    gaps = {
        FILES: not abi,
        FILE_DETAILS: abi and not filtered,
        NETWORK: not filtered,  # even with `network`, the host's Unix sockets should be out of reach
        PROCESSES: not abi or not filtered,
        SIGNALS: abi and filtered and abi < landlock.SIGNALS_ABI and listener is None,
    }
    return [gap for gap, is_open in gaps.items() if is_open], listener


def rehearse_confinement() -> None:
    """Build a ruleset and the usual filter, which is kept, and apply neither."""
    if libc():
        with suppress(OSError):
            seccomp.program(_policy(abi := landlock.version()))
            if abi:
                os.close(landlock.ruleset(abi, [(os.devnull, landlock.READ)], network=False))


def _grants(abi: int, settings: dict[str, Any]) -> list[tuple[str, int]]:
    plan, writable = settings["confine"], [settings["scratch"], settings["home"], *settings["write"]]
    by_right = {landlock.READ: plan["read"], landlock.LIST: plan["list"], landlock.WRITE: [*writable, os.devnull]}
    if _opens_unix_sockets(abi, settings["network"]):
        by_right |= {landlock.CONNECT: plan["connect"], landlock.LISTEN: writable}
    # The worker that this one replaces could have put a link on the way to a grant that lies within its reach.
    reach = tuple(os.path.join(each, "") for each in writable)
    grants = ((path, right) for right, paths in by_right.items() for path in paths)
    return [(path, right) for path, right in grants if not path.startswith(reach) or os.path.realpath(path) == path]


def _opens_unix_sockets(abi: int, network: bool) -> bool:
    """Only where they can be told apart by path: one such as Docker's is a way out."""
    return network and abi >= landlock.UNIX_SOCKETS_ABI


def _policy(abi: int, network: bool = False, watch_writes: bool = False, brokered: bool = True) -> seccomp.Policy:
    return seccomp.Policy(
        network=network,
        unix_sockets=_opens_unix_sockets(abi, network),
        guard_signals=abi < landlock.SIGNALS_ABI,
        guard_truncation=0 < abi < landlock.TRUNCATE_ABI,
        watch_writes=watch_writes,
        brokered=brokered,
    )
