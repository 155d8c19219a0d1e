"""Reads what the person types in the middle of a run."""

import os
import select
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Self, TextIO

from ferrule.runs import current_run
from ferrule_cli._encodings import decode
from ferrule_cli._exit import tell

_POLL_SECONDS = 0.1


class Keyboard:
    """Standard input, a line at a time, when it is not a terminal."""

    def ask(self, question: str) -> str | None:
        """The reply, or None at the end of input."""
        tell(question)
        line = _read_line()
        return line.strip() if line else None

    def edit(self, text: str, suffix: str) -> str:
        """The text as the person leaves it. `suffix` tells an editor what kind it is."""
        tell("Write the new text, then a line with only a full stop:")
        lines = []
        while (line := _read_line()) and line.strip() != ".":
            lines.append(line)
        return "".join(lines)

    def discard_typed(self) -> None:
        """Forget what was typed before a question was in sight."""

    def close(self) -> None:
        """Release the device."""


class Terminal(Keyboard):
    def __init__(self, device: TextIO) -> None:
        self._device = device

    @classmethod
    def find(cls) -> Self | None:
        """The terminal at which a question would be seen, even if the task came through a pipe."""
        if not sys.stderr.isatty():
            return None
        try:
            if sys.stdin.isatty():
                return cls(open(sys.stdin.fileno(), closefd=False))
            return cls(open("CONIN$" if sys.platform == "win32" else "/dev/tty"))
        except OSError:
            return None

    def ask(self, question: str) -> str | None:
        print(question, end=" ", file=sys.stderr, flush=True)
        line = b""
        try:
            self._wait_for_line()
            line = os.read(self._device.fileno(), 1 << 16)
        finally:
            if not line.endswith(b"\n"):
                tell("")
        return line.decode(self._device.encoding, "replace").strip() if line else None

    def edit(self, text: str, suffix: str) -> str:
        if editor := os.environ.get("VISUAL") or os.environ.get("EDITOR"):
            try:
                return self._edit_in(shlex.split(editor, posix=sys.platform != "win32"), text, suffix)
            except (OSError, ValueError, subprocess.CalledProcessError):
                tell(f"The editor {editor!r} failed: check VISUAL and EDITOR.")
        return self._edit_here(text)

    def discard_typed(self) -> None:
        if sys.platform != "win32":
            import termios

            termios.tcflush(self._device, termios.TCIFLUSH)

    def close(self) -> None:
        self._device.close()

    def _wait_for_line(self) -> None:
        """Ctrl-C reaches only the main thread. One that kept reading would take the next line of a chat."""
        run = current_run.get()
        while run and sys.platform != "win32" and not select.select([self._device], [], [], _POLL_SECONDS)[0]:
            run.stop.check()

    def _edit_in(self, editor: list[str], text: str, suffix: str) -> str:
        """`click.edit` would give the editor our standard streams, which may be the task and the answer."""
        with tempfile.TemporaryDirectory(prefix="ferrule-") as directory:
            path = Path(directory, f"edit{suffix}")
            path.write_text(f"{text}\n", encoding="utf-8", errors="backslashreplace")
            subprocess.run([*editor, path], stdin=self._device, stdout=sys.stderr, check=True)
            return (decode(path.read_bytes()) or "").replace("\r\n", "\n")

    def _edit_here(self, text: str) -> str:
        from prompt_toolkit import PromptSession
        from prompt_toolkit.input import create_input
        from prompt_toolkit.output import create_output

        tell("Edit the text. Esc and then Enter ends it.")
        session: PromptSession[str] = PromptSession(input=create_input(self._device), output=create_output(sys.stderr))
        return session.prompt(default=text, multiline=True)


def _read_line() -> str:
    """Past the text layer, which would read ahead into lines that belong to a chat."""
    return sys.stdin.buffer.readline().decode("utf-8-sig", "replace")
