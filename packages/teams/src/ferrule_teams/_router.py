"""One member out of several."""

import re
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

from ferrule.agents import BaseAgent
from ferrule.errors import ConfigurationError
from ferrule.flow import Flow
from ferrule.messages import ChatMessage, MessageRole
from ferrule.models import Model, ModelRequest, load_model
from ferrule.monitoring import LogLevel
from ferrule.runs import Run
from ferrule.utils import truncate_content, without_thinking
from ferrule_teams._failures import MemberError
from ferrule_teams._handover import Handover
from ferrule_teams._members import Member, as_member, name_of
from ferrule_teams._team import Team

_INSTRUCTIONS = """\
You direct requests. Pick the route that suits the user's request, and do not carry the request out.

Routes:
{routes}

Reply with the label of one route and nothing else.{way_out}"""


class Router(Team):
    """Gives the task to one of `routes`: a mapping from labels to members, or a list of members with names.

    Args:
        model: Chooses by the labels and the members' descriptions.
        rule: A member that gives a label. With a model too, the model decides where the rule gives none.
        default: A label or a member, for a task that no route takes.
    """

    def __init__(
        self,
        routes: Mapping[Any, Any] | Iterable[Any],
        *,
        model: Model | str | None = None,
        rule: Any = None,
        default: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if model is None and rule is None:
            raise ConfigurationError("A Router needs model= or rule= to choose a route.")
        self.routes: dict[str, Member] = {}
        self._labels: dict[str, str] = {}
        for label, member in _labelled(routes):
            if self._labels.setdefault(_simplified(label), label) != label or label in self.routes:
                raise ConfigurationError(f"Two routes have a label like {label!r}: give routes as {{label: member}}.")
            self.routes[label] = self.enlist(member, label)
        if not self.routes:
            raise ConfigurationError("A Router needs at least one route.")
        self.default = self._default(default)
        self.rule = None if rule is None else self.enlist(rule, "rule")
        self.chooser = None if model is None else self.enlist(Chooser(model, self._instructions()))

    def work(self, run: Run, given: Handover) -> Flow[Any]:
        label, said = None, ""
        for key, decider in (("rule", self.rule), ("choice", self.chooser)):
            if decider and label is None:
                said = yield from self.turn(run, decider, given, key, read=_as_label)
                label = self._label_in(said, in_prose=isinstance(decider, BaseAgent))
        if (member := self.default if label is None else self.routes[label]) is None:
            raise MemberError(
                f"The choice {truncate_content(said, 200)!r} is none of the routes ({', '.join(self.routes)}): "
                "give the Router a default=."
            )
        return (yield from self.turn(run, member, given, "route", final=True))

    def _default(self, default: Any) -> Member | None:
        if default is None or callable(default):
            return default and self.enlist(default, "default")
        if (label := _as_label(default)) not in self.routes:
            raise ConfigurationError(f"default must be a member, or one of {', '.join(self.routes)}, not {label!r}.")
        return self.routes[label]

    def _instructions(self) -> str:
        lines = (f"- {label}: {member.description or label}" for label, member in self.routes.items())
        way_out = " If none suits it, reply: none" if self.default else ""
        return _INSTRUCTIONS.format(routes="\n".join(lines), way_out=way_out)

    def _label_in(self, said: str, in_prose: bool) -> str | None:
        """The label that was given; in a model's sentence, the only one that it mentions."""
        words = _simplified(said)
        if words in self._labels or not in_prose:
            return self._labels.get(words)
        if words.partition(" ")[0] == "none":
            return None
        mentioned = [each for each in self._labels if f" {each} " in f" {words} "]
        whole = [
            each for each in mentioned if not any(f" {each} " in f" {other} " for other in set(mentioned) - {each})
        ]
        return self._labels[whole[0]] if len(whole) == 1 else None


class Chooser(BaseAgent):
    """Asks a model for a label, in one request."""

    def __init__(self, model: Model | str, instructions: str) -> None:
        super().__init__(name="choose_route", verbosity_level=LogLevel.ERROR)
        self.model, self.instructions = load_model(model) if isinstance(model, str) else model, instructions
        if not hasattr(self.model, "generate") or isinstance(model, type):
            raise ConfigurationError(f'model must be a Model or a name such as "openai:gpt-6.2-sol", not {model!r}.')

    @property
    def system_prompt(self) -> str:
        return self.instructions

    def solve(self, run: Run) -> Flow[str]:
        messages = [
            ChatMessage.of(MessageRole.SYSTEM, self.instructions),
            ChatMessage.of(MessageRole.USER, truncate_content(run.task), run.options.images),
        ]
        reply = yield from run.ask(ModelRequest(self.model, messages), "choice")
        return without_thinking(reply.text)


def _labelled(routes: Mapping[Any, Any] | Iterable[Any]) -> list[tuple[str, Any]]:
    if isinstance(routes, Mapping):
        labelled = [(_as_label(label), member) for label, member in routes.items()]
    elif isinstance(routes, Iterable) and not isinstance(routes, str):
        labelled = [(name_of(as_member(member, "A route")), member) for member in routes]
    else:
        raise ConfigurationError("Give the routes as {label: member}, or as a list of members with names.")
    if not all(label.strip() for label, _ in labelled):
        raise ConfigurationError("A route's label cannot be empty: use default= for what no route takes.")
    return labelled


def _as_label(value: Any) -> str:
    return "" if value is None else str(value.value if isinstance(value, Enum) else value)


def _simplified(text: str) -> str:
    """Without letter case, and the quotes, emphasis and stops that a model puts around a word."""
    return " ".join(re.sub(r"""[_*`"'.,:;!?()\[\]{}“”]""", " ", text).casefold().split())
