"""`ferrule chat`."""

import argparse
import os
import sys
from collections.abc import Callable
from typing import Any

from ferrule.errors import AgentError, ConfigurationError
from ferrule.utils import did_you_mean
from ferrule_cli._data_directory import data_directory
from ferrule_cli._exit import ExitCode, explain, tell
from ferrule_cli._fork import NOT_UNDONE, without_latest_task
from ferrule_cli._inputs import MAX_TASK_BYTES, add_attachment_arguments, attached_file, decoded_task, load_image
from ferrule_cli._outcome import command_for
from ferrule_cli._parser import Handler
from ferrule_cli._preview import describe_files
from ferrule_cli._resume import settings_to_go_on
from ferrule_cli._session import Session, add_session_arguments
from ferrule_cli._settings import Settings, add_agent_arguments, settings_of
from ferrule_cli._stored import load_run

_COMMANDS = {
    "/new": "forget the conversation and its variables",
    "/undo": "take back the latest message, and what it did to the variables and the sandbox's files",
    "/image": "PATH: show the model an image with the next message",
    "/help": "this list",
    "/exit": "leave, as Ctrl-D does",
}


def chat(parser: argparse.ArgumentParser) -> Handler:
    """Talk to an agent that keeps its memory and variables.

    Ctrl-C stops the step, not the chat. Without a terminal, each line of stdin is a message.
    """
    parser.usage = "%(prog)s [OPTIONS]"
    parser.add_argument("--continue", dest="run_id", metavar="ID", help="go on from a stored run or chat")
    add_attachment_arguments(parser)
    add_agent_arguments(parser)
    add_session_arguments(parser, begins_runs=True, continues_runs=True)
    return _talk


def _talk(args: argparse.Namespace) -> int:
    settings = settings_of(args)
    if args.run_id:
        earlier = load_run(args.run_id, args)
        if earlier.pending:
            decide = command_for(["resume"], args.run_id, args)
            wanted = "an answer" if earlier.pending.kind == "question" else "approval"
            raise ConfigurationError(f"The run {args.run_id!r} waits for {wanted}: decide with `{decide}` first.")
        settings = settings_to_go_on(earlier, args)
    files, images = [attached_file(name) for name in args.file], [load_image(name) for name in args.image]
    settings["files"] = [*settings.get("files", ()), *files]
    with Session(settings, args) as session:
        return _Chat(session, settings, args, files, images).loop()


class _Chat:
    def __init__(
        self, session: Session, settings: Settings, args: argparse.Namespace, files: list[str], images: list[Any]
    ) -> None:
        self._session, self._settings, self._args = session, settings, args
        self._files, self._images = files, images  # these go with the next message
        self._run_id: str | None = args.run_id
        self._stored = session.agent.store is not None
        self._attended = sys.stdin.isatty()
        session.progress.shows_tasks = not self._attended

    def loop(self) -> ExitCode:
        """In a pipe the first failure ends the chat, since later lines were written without knowing of it."""
        read = _line_editor(remember=self._stored) if self._attended else _next_line
        if self._attended:
            tell("Write a task. /help lists the commands, and Ctrl-D leaves.")
        code = ExitCode.OK
        while code == ExitCode.OK and (line := read()) is not None and line.strip() not in ("/exit", "/quit"):
            code = self._take_and_survive(line.strip()) if self._attended else self._take(line.strip())
        if self._attended and self._stored and self._run_id and code == ExitCode.OK:
            tell(f"Go on with `{command_for(['chat', '--continue'], self._run_id, self._args)}`.")
        return code

    def _take_and_survive(self, line: str) -> ExitCode:
        try:
            if self._take(line) == ExitCode.PAUSED:
                return ExitCode.PAUSED
        except (AgentError, ConfigurationError, KeyboardInterrupt) as error:
            tell(f"ferrule: {explain(error)}")
        return ExitCode.OK

    def _take(self, line: str) -> ExitCode:
        word, _, rest = line.partition(" ")
        if word == "/new":
            self._run_id, self._files = None, self._settings["files"]
            tell("This is a new conversation.")
        elif word == "/undo":
            self._undo()
        elif word == "/image":
            self._images.append(load_image(rest.strip().strip("'\"").replace("\\ ", " ")))
            tell("The image goes with your next message.")
        elif word == "/help":
            tell("\n".join(f"{name:7} {purpose}" for name, purpose in _COMMANDS.items()))
            tell("Esc and then Enter starts a new line. Up and Ctrl-R bring back earlier messages.")
        elif word.startswith("/") and word[1:].isalpha():  # a path may open a message
            raise ConfigurationError(f"There is no command {word}.{did_you_mean(word, _COMMANDS) or ' See /help.'}")
        elif line:
            return self._send(line)
        return ExitCode.OK

    def _undo(self) -> None:
        if (store := self._session.agent.store) is None:
            raise ConfigurationError("/undo needs a stored chat: leave out --no-store.")
        if self._run_id is None:
            raise ConfigurationError("There is no message to undo.")
        self._run_id = without_latest_task(store, self._run_id)
        if self._run_id is None:
            self._files = self._settings["files"]
        tell(f"Your latest message was taken back. {NOT_UNDONE}")

    def _send(self, message: str) -> ExitCode:
        task = describe_files(message, self._settings, self._files)
        options = {"reset": not self._run_id, "run_id": self._run_id, "allow_inexact": self._args.allow_inexact}
        outcome = self._session.run(task, images=self._images or None, **options)
        self._run_id, self._files, self._images = outcome.run_id, [], []
        return self._session.report(outcome, advise=bool(outcome.requests) or not self._attended)


def _next_line() -> str | None:
    line = sys.stdin.buffer.readline(MAX_TASK_BYTES + 1)
    return decoded_task(line) if line else None


def _line_editor(*, remember: bool) -> Callable[[], str | None]:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.history import FileHistory
    from prompt_toolkit.key_binding import KeyBindings
    from prompt_toolkit.output import create_output

    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    history = FileHistory(path) if remember and (path := _history_file()) else None
    editor: PromptSession[str] = PromptSession(history=history, key_bindings=keys, output=create_output(sys.stderr))

    def read() -> str | None:
        try:
            return editor.prompt([("bold ansicyan", "> ")])
        except KeyboardInterrupt:
            return ""
        except EOFError:
            return None

    return read


def _history_file() -> str | None:
    path = data_directory() / "history"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    except OSError as error:
        tell(f"Messages will not be remembered. {explain(error)}")
        return None
    return str(path)
