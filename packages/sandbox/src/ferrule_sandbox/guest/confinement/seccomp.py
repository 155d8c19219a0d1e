"""The system-call filter. It closes what Landlock leaves open, and sends the doubtful calls to the broker."""

from __future__ import annotations

import errno
import os
import stat
import struct
from functools import cache
from typing import NamedTuple

from .kernel import system_call
from .syscalls import architecture

STARTS = ("clone", "fork", "vfork")
SIGNALS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
FILE_CHANGES = ("chmod", "fchmod", "fchmodat", "chown", "fchown", "lchown", "fchownat", "utimensat")

_REFUSED = """
ptrace process_vm_readv process_vm_writev kcmp get_robust_list migrate_pages move_pages ioprio_set
shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink
add_key request_key keyctl bpf perf_event_open userfaultfd io_setup modify_ldt uselib personality syslog vhangup acct
mount umount2 pivot_root chroot unshare setns quotactl sync name_to_handle_at open_by_handle_at
inotify_add_watch fanotify_init utime utimes futimesat
"""
_ATTRIBUTES = (
    "setxattr lsetxattr fsetxattr getxattr lgetxattr listxattr llistxattr removexattr lremovexattr fremovexattr"
)
_ONLY_FOR_ITSELF = "prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler"
_LAST_REVIEWED = "rseq"  # later calls, such as io_uring's and clone3, do not exist for the code, except these:
_HARMLESS_NEW = "close_range faccessat2 epoll_pwait2 futex_waitv"

_ALLOW, _NOTIFY, _FAIL, _KILL = 0x7FFF0000, 0x7FC00000, 0x00050000, 0x80000000
_REFUSE = _FAIL | errno.EPERM
_LOAD, _AND, _IF_EQUAL, _IF_ABOVE, _IF_ANY, _JUMP, _RETURN = 0x20, 0x54, 0x15, 0x25, 0x45, 0x05, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 1 << 3, 1 << 5
_KEEP_SPECULATION = 1 << 2  # before Linux 5.16 a filter would otherwise slow all code down

_SIGCHLD = 17
_ACCESS_MODE = 3
_CURRENT_DIRECTORY = -100 & 0xFFFFFFFF
_SET_ID = stat.S_ISUID | stat.S_ISGID
_POSITION_OF_MODE = {"creat": 1, "mknod": 1, "mknodat": 2}
_MAKES_FILE, _PATH_ONLY = 0o20000100, 0o10000000  # O_TMPFILE's own bit with O_CREAT, and O_PATH
_SOUND_MODES = (os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_WRONLY | os.O_TRUNC, os.O_RDWR | os.O_TRUNC)
_NEW_NAMESPACES = 0x7E020080
_UNIX, _INTERNET, _STREAM = (1,), (2, 10), (1,)
_SENDS = {"sendto": 3, "sendmsg": 2, "sendmmsg": 3}  # with the position of their flags
_FAST_OPEN = 0x20000000  # makes a send connect
# For a socket: REUSEADDR, SNDBUF, RCVBUF, KEEPALIVE, LINGER, RCVTIMEO, SNDTIMEO. For TCP: NODELAY, CORK, KEEPIDLE,
# KEEPINTVL, KEEPCNT, QUICKACK, USER_TIMEOUT.
_PLAIN_OPTIONS = {1: (2, 7, 8, 9, 13, 20, 21), 6: (1, 3, 4, 5, 6, 12, 18)}
_SET_OWNER_OR_LEASE = (8, 15, 1024, 1026)  # F_SETOWN, F_SETOWN_EX, F_SETLEASE, F_NOTIFY
# TCGETS, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX, FIOCLEX
_HARMLESS_IOCTLS = (0x5401, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451)

Instruction = tuple[int, int, int, int]


class Policy(NamedTuple):
    """The filter guards signals and truncation where Landlock is too old to. If code is `proxied`, the broker makes
    and connects its sockets."""

    network: bool
    unix_sockets: bool
    guard_signals: bool
    guard_truncation: bool
    watch_writes: bool
    brokered: bool
    proxied: bool = False


def install(policy: Policy) -> int | None:
    """Returns the descriptor on which the broker listens, if there can be one. Raises `OSError` without seccomp."""
    for flags in (_NEW_LISTENER | _WAIT_KILLABLE, _NEW_LISTENER) if policy.brokered else ():
        try:
            return _load(program(policy), flags)
        except OSError:  # an old kernel, or a container whose runtime is already listening
            continue
    _load(program(policy._replace(brokered=False)), 0)
    return None


def _load(code: bytes, flags: int) -> int:
    import ctypes

    address = ctypes.cast(ctypes.c_char_p(code), ctypes.c_void_p).value
    header = struct.pack("HP", len(code) // 8, address)
    return system_call(_known()[1]["seccomp"], _SET_MODE_FILTER, flags | _KEEP_SPECULATION, header)


def _known() -> tuple[int, dict[str, int]]:
    if (known := architecture()) is None:
        raise OSError(f"there is no filter for {os.uname().machine}")
    return known


@cache
def program(policy: Policy) -> bytes:
    machine, numbers = _known()
    rules = _rules(policy)
    code = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, machine), *_give(_KILL), (_LOAD, 0, 0, _NUMBER)]
    by_number = sorted((numbers[name], rule) for name, rule in rules.items() if name in numbers)
    code += _search(by_number, numbers[_LAST_REVIEWED])
    return _assemble(code)


def _assemble(code: list[Instruction]) -> bytes:
    return b"".join(struct.pack("HBBI", *instruction) for instruction in code)


def _search(rules: list[tuple[int, list[Instruction]]], last_reviewed: int) -> list[Instruction]:
    """A binary search, since the kernel runs the filter for every call's number when it loads it."""
    if len(rules) > 6:
        middle = len(rules) // 2
        lower = _search(rules[:middle], last_reviewed)
        past_lower = [(_IF_ABOVE, 0, 1, rules[middle - 1][0]), (_JUMP, 0, 0, len(lower))]  # a test jumps 255 at most
        return [*past_lower, *lower, *_search(rules[middle:], last_reviewed)]
    code = [step for number, rule in rules for step in [(_IF_EQUAL, 0, len(rule), number), *rule]]
    return [*code, (_IF_ABOVE, 0, 1, last_reviewed), *_give(_FAIL | errno.ENOSYS), *_give(_ALLOW)]


def _rules(policy: Policy) -> dict[str, list[Instruction]]:
    network, unix_sockets, guard_signals, guard_truncation, _, brokered, proxied = policy
    ask = _NOTIFY if brokered else _ALLOW
    families = (_INTERNET if network else ()) + (_UNIX if unix_sockets else ())
    rules = {
        **dict.fromkeys(_REFUSED.split(), _give(_REFUSE)),
        **dict.fromkeys(_ATTRIBUTES.split(), _give(_FAIL | errno.ENOTSUP)),
        **dict.fromkeys(_HARMLESS_NEW.split(), _give(_ALLOW)),
        **dict.fromkeys(_ONLY_FOR_ITSELF.split(), _choose(0, (0,), _ALLOW, _REFUSE)),
        **dict.fromkeys(FILE_CHANGES, _give(_NOTIFY if brokered else _REFUSE)),
        **dict.fromkeys(STARTS, _give(ask)),
        **{name: _choose(mode, (0,), _ALLOW, _REFUSE, mask=_SET_ID) for name, mode in _POSITION_OF_MODE.items()},
        **dict.fromkeys(("link", "unlink"), _give(ask)),
        **dict.fromkeys(("linkat", "unlinkat"), _choose(0, (_CURRENT_DIRECTORY,), ask, _ALLOW)),
        "open": _opening(policy, flags=1),
        "openat": _opening(policy, flags=2),
        "clone": _choose(0, (0,), ask, _REFUSE, mask=_NEW_NAMESPACES),
        "setpriority": [*_choose(0, (0,), _ALLOW, _REFUSE)[:-1], *_choose(1, (0,), _ALLOW, _REFUSE)],
        "socket": _choose(0, families, _ALLOW, _REFUSE),
        # One end of a datagram pair could still send to any socket on the host.
        "socketpair": [*_choose(0, _UNIX, _ALLOW, _REFUSE)[:-1], *_choose(1, _STREAM, _ALLOW, _REFUSE, mask=0xF)],
        "fcntl": _choose(1, _SET_OWNER_OR_LEASE, _REFUSE, _ALLOW),
        "ioctl": _choose(1, _HARMLESS_IOCTLS, _ALLOW, _FAIL | errno.ENOTTY),
        "fallocate": _choose(1, (0,), _ALLOW, _FAIL | errno.ENOTSUP),  # other modes take space that no size shows
    }
    if brokered:
        rules["rt_sigaction"] = _choose(0, (_SIGCHLD,), _NOTIFY, _ALLOW)
    if guard_signals and brokered:
        rules.update(dict.fromkeys(SIGNALS, _give(_NOTIFY)))
    if guard_truncation:
        rules["truncate"] = _give(_REFUSE)
    if proxied and brokered:
        rules.update(_proxied_sockets())
    return rules


def _proxied_sockets() -> dict[str, list[Instruction]]:
    """Code holds real TCP sockets, so every other way to give one a peer or a route is closed."""
    unknown = _FAIL | errno.ENOPROTOOPT
    options: list[Instruction] = []
    for level, names in _PLAIN_OPTIONS.items():
        choice = _choose(2, names, _ALLOW, unknown)
        options += [(_LOAD, 0, 0, _ARGUMENTS + 8), (_IF_EQUAL, 0, len(choice), level), *choice]
    return {
        **dict.fromkeys(("socket", "connect"), _give(_NOTIFY)),
        **dict.fromkeys(("bind", "listen"), _give(_REFUSE)),
        **{name: _choose(flags, (0,), _ALLOW, _REFUSE, mask=_FAST_OPEN) for name, flags in _SENDS.items()},
        "setsockopt": options + _give(unknown),
    }


def _opening(policy: Policy, flags: int) -> list[Instruction]:
    """`flags` is the position of that argument. The broker is spared what cannot be one of the sandbox's own files."""
    code = _if_any(flags, _MAKES_FILE, _if_any(flags + 1, _SET_ID, _give(_REFUSE)))
    if policy.guard_truncation:
        code += _choose(flags, _SOUND_MODES, _ALLOW, _REFUSE, mask=os.O_TRUNC | _ACCESS_MODE)[:-1]
    if not policy.brokered:
        return code + _give(_ALLOW)
    if policy.watch_writes:
        code += _if_any(flags, _ACCESS_MODE, _give(_NOTIFY))
    code += _if_any(flags, os.O_WRONLY | os.O_DIRECTORY | _PATH_ONLY, _give(_ALLOW))
    return code + (_choose(0, (_CURRENT_DIRECTORY,), _NOTIFY, _ALLOW) if flags == 2 else _give(_NOTIFY))


def _if_any(argument: int, bits: int, then: list[Instruction]) -> list[Instruction]:
    return [(_LOAD, 0, 0, _ARGUMENTS + 8 * argument), (_IF_ANY, 0, len(then), bits), *then]


def _give(verdict: int) -> list[Instruction]:
    return [(_RETURN, 0, 0, verdict)]


def _choose(argument: int, values: tuple[int, ...], match: int, otherwise: int, mask: int = 0) -> list[Instruction]:
    """Looks at an argument's low 32 bits, as the kernel does. Without its last instruction, a match falls through."""
    load = [(_LOAD, 0, 0, _ARGUMENTS + 8 * argument), *([(_AND, 0, 0, mask)] if mask else [])]
    tests = [(_IF_EQUAL, len(values) - index, 0, value) for index, value in enumerate(values)]
    return [*load, *tests, *_give(otherwise), *_give(match)]
