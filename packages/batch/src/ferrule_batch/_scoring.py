"""Turns what the user names as the scorer into a verdict on each answer."""

import asyncio
import inspect
import os
import runpy
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import Any, TypeAlias

from ferrule.agent_types import AgentText
from ferrule.errors import ConfigurationError
from ferrule.utils import did_you_mean
from ferrule_batch._judge import Judge
from ferrule_batch._scorers import exact_match, gaia_match
from ferrule_batch._tasks import Task

Scorer: TypeAlias = str | Callable[..., Any] | None

_BUILT_IN = {"exact": exact_match, "gaia": gaia_match}


class Scoring:
    """`name` is the same for the same scorer in any process."""

    def __init__(self, scorer: Scorer, agent: Any) -> None:
        self.function = _function_of(scorer, agent)
        self.needs_expected = isinstance(self.function, Judge) or self.function in _BUILT_IN.values()
        self.name = getattr(self.function, "__qualname__", type(self.function).__name__) if self.function else "none"
        self._takes_task = self.function is not None and _takes_task(self.function, self.name)

    def applies_to(self, task: Task) -> bool:
        return self.function is not None and (task.expected is not None or not self.needs_expected)

    def verdict(self, answer: Any, task: Task) -> bool | None:
        if self.function is None or not self.applies_to(task):
            return None
        answer = str(answer) if isinstance(answer, AgentText) else answer
        verdict = self.function(answer, task.expected, **({"task": task.task} if self._takes_task else {}))
        if inspect.isawaitable(verdict):
            verdict = asyncio.run(_awaited(verdict))
        if verdict is not None and verdict not in (True, False):
            raise TypeError(f"it must return True, False or None, not {verdict!r:.100}")
        return None if verdict is None else bool(verdict)


def with_absolute_path(scorer: Scorer) -> Scorer:
    """A function in a file of the working directory, named so that a worker with another directory finds it."""
    if not isinstance(scorer, str) or ":" not in scorer:
        return scorer
    place, _, name = scorer.rpartition(":")
    path = place if place.endswith(".py") else place.replace(".", os.sep) + ".py"
    return f"{os.path.abspath(path)}:{name}" if os.path.isfile(path) else scorer


def _function_of(scorer: Scorer, agent: Any) -> Callable[..., Any] | None:
    if scorer is None or callable(scorer):
        return scorer
    if scorer == "none":
        return None
    if scorer == "judge":
        model: Any = getattr(agent, "model", None)
        return Judge(model)
    if isinstance(scorer, str) and scorer in _BUILT_IN:
        return _BUILT_IN[scorer]
    if not isinstance(scorer, str) or ":" not in scorer:
        advice = did_you_mean(str(scorer), [*_BUILT_IN, "judge", "none"])
        raise ConfigurationError(f"The scorer {scorer!r} is not exact, gaia, judge, none or module:function.{advice}")
    place, _, name = scorer.rpartition(":")
    try:  # unlike `pkgutil.resolve_name`, this takes a file's path too
        names = runpy.run_path(place) if place.endswith(".py") else vars(import_module(place))
    except Exception as error:
        raise ConfigurationError(f"The scorer {scorer!r} cannot be loaded: {type(error).__name__}: {error}") from error
    if not callable(function := names.get(name)):
        raise ConfigurationError(f"{place} has no function {name!r}.{did_you_mean(name, names)}")
    found: Callable[..., Any] = function
    return found


def _takes_task(function: Callable[..., Any], name: str) -> bool:
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in functions have no signature
        return False
    takes_task = "task" in signature.parameters
    try:
        signature.bind(None, None, **({"task": ""} if takes_task else {}))
    except TypeError:
        raise ConfigurationError(
            f"The scorer {name} must take (answer, expected) or (answer, expected, task)."
        ) from None
    return takes_task


async def _awaited(verdict: Awaitable[Any]) -> Any:
    return await verdict
