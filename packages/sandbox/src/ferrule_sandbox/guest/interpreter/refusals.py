"""Tells the model when an error is the sandbox's doing, so that it does not try the same thing again."""

from __future__ import annotations

import errno
import sys
from typing import Any

_MAX_LINKED = 10
_MISSING = (
    '\nOnly the user can add a module: a library with executor_kwargs={"packages": [...]}, '
    "or one of their own by naming it in additional_authorized_imports."
)
_READ_ONLY_DATABASE = (
    "\nThe user's files are read-only, and SQLite writes even to read a database in WAL mode. "
    "Copy the database under a new name, with its -wal file if it has one, and open the copy."
)


def explanation(error: BaseException | None, settings: dict[str, Any]) -> str:
    """A line to add to the traceback, or nothing. Libraries wrap such errors, so their causes are searched too."""
    for _ in range(_MAX_LINKED):
        if error is None:
            break
        if (rule := settings.get("network_rule")) and _may_be_a_refusal(error):
            return "" if rule in str(error) else f"\n{rule}"
        if not settings["network"] and isinstance(error, OSError) and _is_from_a_socket(error):
            return "\nCode has no network here: use a tool for that."
        if isinstance(error, PermissionError) and error.filename and "confine" in settings:
            writable = ", ".join(["its working folder", *settings["write"]])
            return f"\nCode may read only the files that it was given, and write only in {writable}."
        if type(error).__module__ == "sqlite3" and "readonly database" in str(error) and "confine" in settings:
            return _READ_ONLY_DATABASE
        if isinstance(error, ModuleNotFoundError) and error.name and _is_third_party(error.name):
            return _MISSING
        error = error.__cause__ or error.__context__
    return ""


def _is_third_party(module: str) -> bool:
    return "." not in module and module not in getattr(sys, "stdlib_module_names", ())


def _may_be_a_refusal(error: BaseException) -> bool:
    """A vendor's firewall drops or cuts a connection, and gives no reason."""
    is_cut = isinstance(error, ConnectionError) or type(error).__name__ in ("SSLEOFError", "URLError", "timeout")
    return is_cut or (isinstance(error, OSError) and _is_from_a_socket(error))


def _is_from_a_socket(error: OSError) -> bool:
    entry = error.__traceback__
    while entry and entry.tb_next:
        entry = entry.tb_next
    module = entry.tb_frame.f_globals.get("__name__", "") if entry else ""
    in_socket = module == "socket" or module.endswith(".proxying")
    return in_socket and (error.errno in (errno.EPERM, errno.ENETUNREACH) or type(error).__name__ == "gaierror")
