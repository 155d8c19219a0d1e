"""How the command ends: an exit code, and one sentence for whatever went wrong."""

import errno
import sys
from contextlib import suppress
from enum import IntEnum

from ferrule.errors import AgentError, AgentInterrupted, ConfigurationError, InexactResume, RunPaused
from ferrule.utils import printable
from ferrule_cli._secrets import hide_secrets


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    PAUSED = 3
    INTERRUPTED = 130
    CLOSED_PIPE = 141


def exit_code_for(error: BaseException) -> ExitCode:
    match error:
        case BrokenPipeError():
            return ExitCode.CLOSED_PIPE
        case KeyboardInterrupt() | AgentInterrupted():
            return ExitCode.INTERRUPTED
        case RunPaused():
            return ExitCode.PAUSED
        case ConfigurationError():
            return ExitCode.USAGE
    return ExitCode.FAILED


def explain(error: BaseException) -> str:
    """One sentence for an expected failure. Anything else is a bug, whose traceback is worth having."""
    match error:
        case KeyboardInterrupt():
            return "Interrupted."
        case InexactResume():
            return str(error).replace("allow_inexact=True", "--allow-inexact")
        case AgentError() | ConfigurationError():
            return str(error)
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            where = f" at {error.filename}" if error.filename else ""
            return f"The disk is full{where}: free some space and try again."
        case OSError():
            where = f": {error.filename}" if error.filename else ""
            return f"{error.strerror or error}{where}."
    import traceback

    return "".join(traceback.format_exception(error)).rstrip()


def tell(message: str) -> None:
    """Write to stderr, which may itself be what failed."""
    with suppress(OSError):
        print(printable(hide_secrets(message)), file=sys.stderr, flush=True)
