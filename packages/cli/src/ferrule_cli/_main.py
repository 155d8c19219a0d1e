"""Finds the command that was asked for, runs it, and turns its failures into a sentence and an exit code."""

import inspect
import io
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from ferrule.errors import ConfigurationError, MissingPluginError
from ferrule.registry import Registry, install_hint, installed_plugins
from ferrule.utils import did_you_mean, first_line, printable
from ferrule_cli._exit import ExitCode, exit_code_for, explain, tell
from ferrule_cli._parser import Parser, option_name
from ferrule_cli._secrets import note_secrets

MAX_DIGITS = 100_000
FIRST_PARTY_COMMANDS = {  # and their extras
    "doctor": None,
    "eval": "batch",
    "export": "batch",
    "mcp": "mcp",
    "plugins": None,
    "serve": "serve",
    "skills": "skills",
    "ui": "ui",
    "worker": "serve",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `ferrule` command with these arguments, or those of the process, and return its exit code."""
    words = list(sys.argv[1:] if argv is None else argv)
    note_secrets(words)
    _prepare_streams()
    try:
        with _long_integers(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell(f"ferrule: {message}")
            code = _dispatch(words)
        sys.stdout.flush()
    except (Exception, KeyboardInterrupt) as error:
        code = exit_code_for(error)
        if code != ExitCode.CLOSED_PIPE:
            tell(f"ferrule: {explain(error)}")
    _drop_unwritable_output()
    return int(code)


def _dispatch(words: list[str]) -> int:
    match words:
        case []:
            tell(_overview())
            return ExitCode.USAGE
        case ["-h" | "--help", *_] | ["help"]:
            print(printable(_overview()))
        case ["--version", *_]:
            from importlib.metadata import version

            print(f"ferrule {version('ferrule-cli')}")
        case ["help", name, *_]:
            return _run_command(name, ["--help"])
        case [name, *arguments]:
            return _run_command(name, arguments)
    return ExitCode.OK


def _run_command(name: str, arguments: list[str]) -> int:
    commands = Registry("command")
    if name not in commands:
        raise _unknown_command(name, list(commands))
    command = commands.resolve(name)
    parser = Parser(prog=f"ferrule {name}", description=inspect.getdoc(command))
    handle = command(parser)
    try:
        return handle(parser.parse(arguments)) or ExitCode.OK
    except SystemExit as request:  # how argparse ends --help
        if isinstance(request.code, int):
            return request.code
        raise


def _unknown_command(name: str, installed: list[str]) -> ConfigurationError:
    if name.startswith("-"):
        return ConfigurationError(f"Put a command before {option_name(name)}, as in `ferrule run TASK --model ...`.")
    if name in FIRST_PARTY_COMMANDS:
        hint = install_hint(FIRST_PARTY_COMMANDS[name])
        return MissingPluginError(f"The command {name!r} is not available: {hint}.{_unusable_plugins()}")
    advice = did_you_mean(name, installed) or ' To solve a task, use `ferrule run "TASK"`.'
    return ConfigurationError(f"There is no command {name[:80]!r}.{advice}{_unusable_plugins()}")


def _unusable_plugins() -> str:
    """Sentences, each with a leading space, on the plugins that may have offered a missing command."""
    plugins = installed_plugins()
    sentences = [f" {plugin.distribution} is broken: {plugin.error}." for plugin in plugins if plugin.error]
    if left_out := sorted({plugin.distribution for plugin in plugins if not plugin.allowed}):
        sentences.append(f" Left out by FERRULE_PLUGINS or the site policy: {', '.join(left_out)}.")
    return "".join(sentences)


def _overview() -> str:
    commands = Registry("command")
    summaries = dict.fromkeys(FIRST_PARTY_COMMANDS, "(not installed: run it to see how to add it)")
    for name in commands:
        try:
            summaries[name] = first_line(inspect.getdoc(commands.resolve(name)) or "")
        except ConfigurationError as error:
            summaries[name] = f"({error})"
    width = max(map(len, summaries))
    return "\n".join(
        [
            "usage: ferrule COMMAND [ARGUMENTS]\n",
            "Agents that act by writing Python, or by calling tools.\n",
            "commands:",
            *(f"  {name:{width}}  {summary}" for name, summary in sorted(summaries.items())),
            "\n`ferrule COMMAND --help` describes one, and `ferrule --version` prints the version.",
        ]
    )


def _prepare_streams() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by whoever started the process
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


@contextmanager
def _long_integers() -> Iterator[None]:
    """Python's own limit on the digits that it prints is less than those of 2000!, a fair answer to a task."""
    usual = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(usual and max(usual, MAX_DIGITS))
    try:
        yield
    finally:
        sys.set_int_max_str_digits(usual)


def _drop_unwritable_output() -> None:
    """Otherwise Python tries again as it exits, complains, and changes the exit code."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with suppress(OSError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
