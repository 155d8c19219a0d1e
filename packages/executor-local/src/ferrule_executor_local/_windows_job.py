"""Limits for a process on Windows, which also end it and its children when the host ends."""

import ctypes
import struct
from typing import Any

_EXTENDED_LIMITS = 9
_ACTIVE_PROCESSES, _JOB_MEMORY, _KILL_ON_CLOSE = 0x8, 0x200, 0x2000
_SET_QUOTA_AND_TERMINATE = 0x101


def limit_information(memory_mb: int, max_processes: int) -> bytes:
    """A JOBOBJECT_EXTENDED_LIMIT_INFORMATION."""
    flags = _ACTIVE_PROCESSES | _JOB_MEMORY | _KILL_ON_CLOSE
    basic = (0, 0, flags, 0, 0, max_processes, 0, 0, 0)
    return struct.pack("qqINNINII6QNNNN", *basic, *[0] * 6, 0, memory_mb << 20, 0, 0)


class WindowsJob:
    def __init__(self, pid: int, memory_mb: int, max_processes: int) -> None:
        windows: Any = ctypes
        self._kernel = kernel = windows.WinDLL("kernel32", use_last_error=True)
        kernel.CreateJobObjectW.restype = kernel.OpenProcess.restype = ctypes.c_void_p
        self._job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        process = ctypes.c_void_p(kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid))
        limits = limit_information(memory_mb, max_processes)
        try:
            limited = kernel.SetInformationJobObject(self._job, _EXTENDED_LIMITS, limits, len(limits))
            if not (limited and kernel.AssignProcessToJobObject(self._job, process)):
                error = windows.WinError(windows.get_last_error())
                self.close()
                raise error
        finally:
            kernel.CloseHandle(process)

    def close(self) -> None:
        if self._job:
            self._kernel.CloseHandle(self._job)
            self._job = ctypes.c_void_p()
