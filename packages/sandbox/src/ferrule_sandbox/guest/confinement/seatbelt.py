"""Seatbelt, the sandbox of macOS: a profile that refuses whatever the worker's settings do not grant.

The worker applies it to itself, as `sandbox-exec` does before it starts a program, so the supervisor stays outside.
"""

from __future__ import annotations

import os
from typing import Any, NamedTuple

# `deny default` leaves process-info open, which would show other processes' arguments and environments. So would
# sysctl-read without names. No Mach service is allowed that can start a program, or reach the keychain or the network.
_ALWAYS = """\
(version 1)
(deny default)
(deny process-info*)
(allow process-fork)
(allow process-info* (target same-sandbox))
(allow signal (target same-sandbox))
(allow file-read-metadata)
(allow file-read-data (literal "/"))
(allow file-read-data file-write-data (literal "/dev/null") (subpath "/dev/fd"))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os"))
(allow sysctl-read (sysctl-name-prefix "kern.max") (sysctl-name-prefix "kern.sysv.") (sysctl-name "vm.loadavg"))
(allow sysctl-read (sysctl-name "kern.argmax") (sysctl-name "kern.hostname") (sysctl-name "kern.ngroups"))
(allow sysctl-read (sysctl-name "kern.usrstack64") (sysctl-name "kern.version") (sysctl-name-prefix "sysctl.proc_"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow ipc-posix-sem)
(allow ipc-posix-shm (ipc-posix-name-prefix "/__KMP_REGISTERED_LIB_"))
"""
_NETWORK = """\
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip "*:*"))
(allow system-socket (socket-domain AF_SYSTEM))
(allow mach-lookup (global-name "com.apple.SystemConfiguration.configd") (global-name "com.apple.trustd.agent"))
(allow mach-lookup (global-name "com.apple.SystemConfiguration.DNSConfiguration"))
"""
_LAST = "(deny file-write-setugid)\n"  # of the rules that match, the last decides

_READ = "(allow file-read* file-map-executable process-exec (subpath {}))\n"
_LIST = "(allow file-read-data (require-all (vnode-type DIRECTORY) (subpath {})))\n"
_WRITE = "(allow file-read* file-write* file-map-executable process-exec (subpath {}))\n"
_CONNECT = "(allow network-outbound (subpath {}))\n"
_LISTEN = "(allow network-outbound network-bind network-inbound (subpath {}))\n"


class Profile(NamedTuple):
    """The `rules` name each path by a key of `parameters`, so no path is ever read as a rule."""

    rules: str
    parameters: dict[str, str]


def profile(settings: dict[str, Any]) -> Profile:
    plan, network = settings["confine"], settings["network"]
    if "allowed_hosts" in settings:
        raise OSError('Seatbelt cannot limit the network to a list of hosts: use executor_type="docker"')
    writable = [settings["scratch"], settings["home"], *settings["write"]]
    by_rule = {_READ: plan["read"], _LIST: plan["list"], _WRITE: writable}
    if network:
        by_rule |= {_CONNECT: plan["connect"], _LISTEN: writable}
    # A rule for each path, because the compiler limits the size of one rule.
    grants = [(rule, path) for rule, paths in by_rule.items() for path in dict.fromkeys(paths)]
    rules = "".join(rule.format(f'(param "P{index}")') for index, (rule, _) in enumerate(grants))
    parameters = {f"P{index}": path for index, (_, path) in enumerate(grants)}
    return Profile(_ALWAYS + (_NETWORK if network else "") + rules + _LAST, parameters)


def apply(profile: Profile) -> None:
    """Binds this process and all that it starts, for good. Raises `OSError` if the system refuses the profile."""
    import ctypes

    words = [os.fsencode(word) for pair in profile.parameters.items() for word in pair]
    parameters, error = (ctypes.c_char_p * (len(words) + 1))(*words, None), ctypes.c_char_p()
    initialize = ctypes.CDLL(None).sandbox_init_with_parameters
    if initialize(profile.rules.encode(), ctypes.c_uint64(0), parameters, ctypes.byref(error)):
        raise OSError(
            f"macOS refused a Seatbelt profile of {len(profile.parameters):,} paths ({os.fsdecode(error.value or b'')}"
            '): if they are too many, grant a whole directory with read. Otherwise use executor_type="docker"'
        )
