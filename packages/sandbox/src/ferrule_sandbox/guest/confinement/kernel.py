"""Linux system calls that Python does not offer."""

from __future__ import annotations

import os
import sys
from functools import cache
from typing import Any

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_SIGKILL = 9
_CAPABILITY_VERSION_3 = 0x20080522
_CAP_DAC_OVERRIDE = 1 << 1


@cache
def libc() -> Any:
    """The C library on Linux, or None where it cannot be called."""
    try:
        import ctypes
    except ImportError:
        return None
    if sys.platform != "linux":
        return None
    library = ctypes.CDLL(None, use_errno=True)
    for name in ("syscall", "prctl", "capget", "capset"):
        getattr(library, name)  # looked up once, for every fork
    return library


def system_call(number: int, *arguments: Any) -> int:
    import ctypes

    result: int = libc().syscall(*[ctypes.c_long(each) if type(each) is int else each for each in (number, *arguments)])
    if result < 0:
        raise OSError(ctypes.get_errno(), f"system call {number} failed: {os.strerror(ctypes.get_errno())}")
    return result


def adopt_orphans() -> None:
    if libc():
        libc().prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    if libc():
        libc().prctl(_PR_SET_PDEATHSIG, _SIGKILL, 0, 0, 0)


def forbid_new_privileges() -> None:
    if libc().prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0):
        raise OSError("the kernel refused no_new_privs")


def drop_privileges(keep_file_access: bool) -> None:
    """For good, even as root. With `keep_file_access`, root can still use a granted folder that another user owns."""
    import struct

    forbid_new_privileges()
    header = struct.pack("Ii", _CAPABILITY_VERSION_3, 0)
    wanted = _CAP_DAC_OVERRIDE if keep_file_access and os.geteuid() == 0 else 0
    for kept in (wanted, 0):
        if not libc().capset(header, struct.pack("6I", kept, kept, 0, 0, 0, 0)):
            return
    raise OSError("the kernel refused to drop capabilities")
