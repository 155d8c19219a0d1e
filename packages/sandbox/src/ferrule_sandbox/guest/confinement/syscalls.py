"""The numbers of the system calls that the filter names or the broker makes, on x86-64 and on ARM64."""

from __future__ import annotations

import os
import sys
from functools import cache

# name:x86-64:ARM64. ARM64 lacks the older calls.
_TABLE = """
open:2: rt_sigaction:13:134 ioctl:16:29 shmget:29:194 shmat:30:196 shmctl:31:195 socket:41:198 socketpair:53:199
clone:56:220 fork:57: vfork:58: kill:62:129 semget:64:190 semop:65:193 semctl:66:191 msgget:68:186 msgsnd:69:189
msgrcv:70:188 msgctl:71:187 fcntl:72:25 truncate:76:45 creat:85: link:86: unlink:87: chmod:90: fchmod:91:52 chown:92:
fchown:93:55 lchown:94: ptrace:101:117 syslog:103:116 rt_sigqueueinfo:129:138 utime:132: mknod:133: uselib:134:
personality:135:92 setpriority:141:140 sched_setparam:142:118 sched_setscheduler:144:119 vhangup:153:58
modify_ldt:154: pivot_root:155:41 chroot:161:51 sync:162:81 acct:163:89 mount:165:40 umount2:166:39 quotactl:179:60
setxattr:188:5 lsetxattr:189:6 fsetxattr:190:7 getxattr:191:8 lgetxattr:192:9 listxattr:194:11 llistxattr:195:12
removexattr:197:14 lremovexattr:198:15 fremovexattr:199:16 tkill:200:130 sched_setaffinity:203:122 io_setup:206:0
semtimedop:220:192 tgkill:234:131 utimes:235: mq_open:240:180 mq_unlink:241:181 add_key:248:217 request_key:249:218
keyctl:250:219 ioprio_set:251:30 inotify_add_watch:254:27 migrate_pages:256:238 openat:257:56 mknodat:259:33
fchownat:260:54 futimesat:261: unlinkat:263:35 linkat:265:37 fchmodat:268:53 unshare:272:97 get_robust_list:274:100
move_pages:279:239 utimensat:280:88 fallocate:285:47 rt_tgsigqueueinfo:297:240 perf_event_open:298:241
fanotify_init:300:262 prlimit64:302:261 name_to_handle_at:303:264 open_by_handle_at:304:265 setns:308:268
process_vm_readv:310:270 process_vm_writev:311:271 kcmp:312:272 sched_setattr:314:274 seccomp:317:277 bpf:321:280
userfaultfd:323:282 rseq:334:293 close_range:436:436 faccessat2:439:439 epoll_pwait2:441:441 futex_waitv:449:449
connect:42:203 sendto:44:206 sendmsg:46:211 bind:49:200 listen:50:201 setsockopt:54:208 sendmmsg:307:269
memfd_create:319:279
"""
_MACHINES = {"x86_64": (1, 0xC000003E), "aarch64": (2, 0xC00000B7)}


@cache
def architecture() -> tuple[int, dict[str, int]] | None:
    """The kernel's code for this architecture and its calls' numbers, if they are known."""
    column, code = _MACHINES.get(os.uname().machine, (0, 0))
    if not column or sys.maxsize < 1 << 32:
        return None
    rows = [row.split(":") for row in _TABLE.split()]
    return code, {row[0]: int(row[column]) for row in rows if row[column]}


@cache
def call_names() -> dict[int, str]:
    known = architecture()
    return {number: name for name, number in known[1].items()} if known else {}
