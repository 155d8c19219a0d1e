"""What nodes and routes give a graph, and what its stream gives back."""

from dataclasses import dataclass
from typing import Any, Generic, NotRequired, TypedDict, TypeVar

from ferrule.events import Event

START = "__start__"
END = "__end__"

Destination = TypeVar("Destination")
Values = dict[str, Any]
Write = tuple[str, Values]
"""An update, after the name of the node that made it."""


@dataclass(frozen=True)
class Send:
    """Runs `node` in the next step with `arg` in place of the state. Return it from a route, or in a `Command`."""

    node: str
    arg: Any


@dataclass(frozen=True, kw_only=True)
class Command(Generic[Destination]):
    """A node's state update, with further nodes to run: a name, a `Send` or a list of them."""

    update: Any = None
    goto: Any = ()


@dataclass(frozen=True)
class Overwrite:
    """Wraps a value in an update so that it replaces the key's value, bypassing the reducer."""

    value: Any


@dataclass
class NodeUpdate(Event):
    """A node has finished. `path` ends with its name. A graph that is a node gives one for each of its updates."""

    node: str
    update: Values
    step_number: int


class Task(TypedDict):
    """One call of a node, with the `input` of a `Send` or the `conversation` of a hand-off. Stored as it is."""

    node: str
    input: NotRequired[Any]
    conversation: NotRequired[str]


def shown(name: str) -> str:
    """A node's name in a sentence."""
    return {START: "START", END: "END"}.get(name) or repr(name)
