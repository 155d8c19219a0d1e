"""The plugin, and the tools that it provides."""

import os
import posixpath
import threading
import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from ferrule.context import estimate_tokens
from ferrule.errors import ConfigurationError
from ferrule.hookspecs import hookimpl
from ferrule.runs import Run, current_run
from ferrule.tools import FunctionTool, Tool
from ferrule.utils import did_you_mean, printable
from ferrule_skills import _sandbox, _texts
from ferrule_skills._discovery import USER_DIRECTORY, discover
from ferrule_skills._skill import Skill

_SCRIPT_ENDINGS = (".py", ".sh", ".js", ".mjs")
_TIME_SHARE = 0.9  # a script that is stopped before the sandbox's deadline keeps its output


@dataclass
class _InRun:
    """What holds for one run in this process: each skill's directory in its sandbox, and what the model has seen."""

    directories: dict[str, str | None] = field(default_factory=dict)
    timeout: float | None = None
    shown: set[tuple[str, str]] = field(default_factory=set)


class Skills:
    """A plugin for Agent Skills: it lists skills in the prompt and lets the model activate them.

    Args:
        directories: Each is a skill, or holds skills. Of two with one name the first wins. By default, the user's
            ~/.agents/skills. A broken skill is skipped with a warning.
        run_scripts: Provide `run_skill_script`, which runs a skill's scripts in the sandbox.

    Attributes:
        skills: Those that the model is offered, by name.
    """

    def __init__(self, *directories: str | os.PathLike[str], run_scripts: bool = True) -> None:
        found = discover(directories or [USER_DIRECTORY] * os.path.isdir(os.path.expanduser(USER_DIRECTORY)))
        for path, reason in found.skipped.items():
            warnings.warn(printable(f"No skill was loaded from {path}: {reason}."), stacklevel=2)
        self.skills = {name: skill for name, skill in found.skills.items() if skill.is_for_model}
        self.needs_sandbox = run_scripts and any(map(_has_scripts, self.skills.values()))
        self._runs: WeakKeyDictionary[Run, _InRun] = WeakKeyDictionary()
        self._activating = threading.Lock()
        provided = partial(FunctionTool, concurrent=True, always_listed=True)  # tool search leaves them in the prompt
        self._activate = provided(self.activate_skill, read_only=True)
        self._read = provided(self.read_skill_file, read_only=True)
        self._run_script = provided(self.run_skill_script, in_sandbox=True, output_type="string")

    def activate_skill(self, name: str) -> str:
        """Load the instructions of a skill.

        Args:
            name: The skill's name.
        """
        skill, run = self._skill(name), _running()
        with self._activating:
            active = self._active(run) | {skill.name: run.call_id("")}
            limit = getattr(run.agent, "context_tokens", None)
            if limit and (size := estimate_tokens(self._instructions(run, *active))) > limit // 2:
                raise ValueError(
                    f"Active skills would take about {size:,} tokens, over half of context_tokens, which is {limit:,}: "
                    "go on without this one."
                )
            run.plugin_state("skills")[_conversation(run)] = active
        text = self._instructions(run, skill.name)
        return text if len(text) <= _texts.PAGE_CHARACTERS else "The skill's instructions follow."

    def read_skill_file(self, name: str, path: str, start: int = 0) -> str:
        """Read a text file of a skill. A long one comes in parts.

        Args:
            name: The skill's name.
            path: The file, from the skill's directory.
            start: The character to begin at.
        """
        skill = self._skill(name)
        return _texts.page_of(skill, self._file(skill, path), start)

    def run_skill_script(self, name: str, script: str, args: list[str] | None = None) -> Any:
        """Run a script of a skill in the working directory, with no input, and return what it printed.

        Args:
            name: The skill's name.
            script: The file, from the skill's directory.
            args: Its command-line arguments.
        """
        skill, here = self._skill(name), self._in(_running())
        script, directory = self._file(skill, script), here.directories.get(skill.name)
        if directory is None or script not in skill.resources:
            raise ValueError(f"{script} is not a script.")
        return _sandbox.guest_call(
            "run_script", directory=directory, script=script, args=args or [], timeout=here.timeout
        )

    @hookimpl(trylast=True)  # copying starts the sandbox, after which another plugin could grant it nothing
    def prepare_executor(self, executor: Any, run: Run) -> None:
        here, seconds = self._in(run), getattr(executor, "timeout_seconds", None)
        here.directories = {
            name: _sandbox.place(executor, each) for name, each in self.skills.items() if each.resources
        }
        here.timeout = seconds and seconds * _TIME_SHARE

    @hookimpl
    def provide_instructions(self) -> str | None:
        return _texts.catalog(self.skills.values()) if self.skills else None

    @hookimpl
    def provide_tools(self, run: Run) -> list[Tool]:
        wanted = [
            (self._activate, bool(self.skills)),
            (self._read, any(skill.resources for skill in self.skills.values())),
            (self._run_script, self.needs_sandbox and any(self._in(run).directories.values())),
        ]
        return [tool for tool, is_wanted in wanted if is_wanted]

    @hookimpl(tryfirst=True)  # so that other plugins see what is added
    def prepare_observation(self, observation: str, run: Run) -> str:
        """Instructions reach the model whole, even if the code did not print them or its output was shortened."""
        step, shown = run.call_id(""), self._in(run).shown
        for name, activated_in in self._active(run).items():
            if activated_in == step and (name, step) not in shown:
                shown.add((name, step))
                if (text := self._instructions(run, name)) not in observation:
                    observation = f"{observation}\n\n{text}".lstrip()
        return observation

    @hookimpl
    def preserve_context(self, run: Run) -> str | None:
        return (
            f"These skills are active:\n\n{self._instructions(run, *names)}" if (names := self._active(run)) else None
        )

    def _in(self, run: Run) -> _InRun:
        return self._runs.setdefault(run, _InRun())

    def _active(self, run: Run) -> dict[str, str]:
        """For each, the step in which it was last activated."""
        stored = run.plugin_state("skills").get(_conversation(run), {})
        return {name: step for name, step in stored.items() if name in self.skills}

    def _instructions(self, run: Run, *names: str) -> str:
        directories = self._in(run).directories
        return "\n\n".join(_texts.instructions(self.skills[name], directories.get(name)) for name in names)

    def _skill(self, name: str) -> Skill:
        if name not in self.skills:
            raise ValueError(f"There is no skill {name[:80]!r}.{did_you_mean(name, self.skills)}")
        return self.skills[name]

    def _file(self, skill: Skill, path: str) -> str:
        directory = self._in(_running()).directories.get(skill.name)
        name = posixpath.normpath(path.removeprefix(f"{directory}/"))
        if name not in skill.files:
            raise ValueError(f"The skill {skill.name} has no file {path[:200]!r}.{did_you_mean(name, skill.files)}")
        return name


def _has_scripts(skill: Skill) -> bool:
    return any(name.startswith("scripts/") or name.endswith(_SCRIPT_ENDINGS) for name in skill.files)


def _conversation(run: Run) -> str:
    """Plugin state is shared with sub-agents, each of whose runs has a history of its own."""
    return run.nonce if run.manager else ""


def _running() -> Run:
    if (run := current_run.get()) is None:
        raise ConfigurationError("A skill is used by a running agent: put Skills(...) in its plugins.")
    return run
