"""Landlock: which files and Unix sockets a process and its children may use, and whom they may signal."""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Iterable

from .kernel import system_call

UNIX_SOCKETS_ABI = 9
SIGNALS_ABI = 6
TRUNCATE_ABI = 3

_TCP_ABI = 4
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 1 << 1, 1 << 2, 1 << 3
_MAKE_CHAR, _MAKE_SOCK, _MAKE_BLOCK = 1 << 6, 1 << 9, 1 << 11
_TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 14, 1 << 15, 1 << 16
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _RESOLVE_UNIX
_RIGHTS_SINCE_ABI = {1: 13, 2: 14, 3: 15, 5: 16, UNIX_SOCKETS_ABI: 17}  # how many there are
_TCP = _SIGNALS_AND_ABSTRACT_SOCKETS = 0b11

READ = _EXECUTE | _READ_FILE | _READ_DIR
LIST = _READ_DIR
CONNECT = _RESOLVE_UNIX
LISTEN = _MAKE_SOCK | CONNECT
WRITE = ~(_MAKE_CHAR | _MAKE_BLOCK | _IOCTL_DEV | LISTEN)


def version() -> int:
    """The kernel's ABI, or 0 if it has no Landlock."""
    try:
        return system_call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def ruleset(abi: int, grants: Iterable[tuple[str, int]], network: bool) -> int:
    """`grants` pairs real paths with rights. A path that is gone, or has become a link, grants nothing."""
    handled = (1 << max(count for since, count in _RIGHTS_SINCE_ABI.items() if since <= abi)) - 1
    refused_traffic = _TCP if abi >= _TCP_ABI and not network else 0
    scoped = _SIGNALS_AND_ABSTRACT_SOCKETS if abi >= SIGNALS_ABI else 0
    rules = system_call(_CREATE_RULESET, struct.pack("3Q", handled, refused_traffic, scoped), 24, 0)
    for path, rights in grants:
        try:
            target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        allowed = rights & handled & (-1 if stat.S_ISDIR(os.fstat(target).st_mode) else _FILE_RIGHTS)
        if allowed:
            system_call(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", allowed, target), 0)
        os.close(target)
    return rules


def restrict(rules: int) -> None:
    system_call(_RESTRICT_SELF, rules, 0)
    os.close(rules)
