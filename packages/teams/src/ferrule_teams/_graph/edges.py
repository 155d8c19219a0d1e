"""How a graph's nodes are connected, whether that makes sense, and which nodes run next."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal, NamedTuple, TypedDict, get_args, get_origin, get_type_hints

from ferrule.errors import ConfigurationError
from ferrule.utils import did_you_mean, text_of
from ferrule_teams._failures import MemberError
from ferrule_teams._fan_out import MAX_ITEMS
from ferrule_teams._graph.commands import END, START, Command, Send, Task, shown
from ferrule_teams._graph.values import checked_copy
from ferrule_teams._members import Function

ANY = "\0"
"""Stands for all nodes and END, as the target of a route that lists none. No node can have this name."""


@dataclass
class Route:
    """`targets` has the node for each thing that the function may return. Without it, it may name any node."""

    function: Function
    targets: Mapping[Hashable, str] | None


class Arrow(NamedTuple):
    """One way from a node to another. A join has several sources."""

    sources: tuple[str, ...]
    target: str
    is_conditional: bool = False
    label: str = ""


class Frontier(TypedDict, total=False):
    """Where a run is between two steps. Stored as it is, without the parts that are empty.

    Attributes:
        arrived: The sources that have finished, for each join by its number.
        deferred: Nodes that are due, but wait until nothing else is.
    """

    next: list[Task]
    arrived: dict[int, list[str]]
    deferred: list[str]


class Edges:
    """`order` numbers the nodes as they were added. `destinations` are those of commands and hand-offs."""

    def __init__(self) -> None:
        self.order: dict[str, int] = {}
        self.deferred: set[str] = set()
        self.routes: dict[str, list[Route]] = {}
        self.destinations: dict[str, list[str]] = {}
        self._plain: dict[str, list[str]] = {}
        self._joins: list[Arrow] = []
        self._joins_from: dict[str, list[int]] = {}

    def add_node(self, name: str, destinations: Iterable[str], defer: bool) -> None:
        self.order[name] = len(self.order)
        self.destinations[name] = list(dict.fromkeys(destinations))
        if defer:
            self.deferred.add(name)

    def add(self, sources: Sequence[str], target: str) -> None:
        if len(sources := tuple(dict.fromkeys(sources))) == 1:
            self._plain.setdefault(sources[0], []).append(target)
            return
        for source in sources:
            self._joins_from.setdefault(source, []).append(len(self._joins))
        self._joins.append(Arrow(sources, target))

    def arrows(self) -> Iterator[Arrow]:
        for source, targets in self._plain.items():
            yield from (Arrow((source,), target) for target in dict.fromkeys(targets))
        yield from self._joins
        for source, routes in self.routes.items():
            for route in routes:
                for key, target in (route.targets or {ANY: ANY}).items():
                    yield Arrow((source,), target, True, "" if key == target else str(_plain_value(key)))
        for source, targets in self.destinations.items():
            yield from (Arrow((source,), target, True) for target in targets)

    def outline(self) -> list[Any]:
        """All that decides which nodes follow, or the order of merging, apart from the routes' own code."""
        arrows = [[list(arrow.sources), arrow.target, arrow.is_conditional, arrow.label] for arrow in self.arrows()]
        joins = [[*join.sources, join.target] for join in self._joins]
        return [list(self.order), sorted(self.deferred), joins, sorted(arrows)]

    def check(self) -> None:
        """Raise `ConfigurationError` unless each node is on some way from START to END."""
        arrows = list(self.arrows())
        for arrow in arrows:
            for name in (*arrow.sources, arrow.target):
                if name not in self.order and name not in (START, END, ANY):
                    raise ConfigurationError(
                        f"The edge from {', '.join(map(shown, arrow.sources))} to {shown(arrow.target)} names "
                        f"{name!r}, which is not a node.{did_you_mean(name, self.order) or ' Add it with add_node.'}"
                    )
        if not any(START in arrow.sources for arrow in arrows):
            raise ConfigurationError("The graph has no first node: name one with add_edge(START, ...).")
        arrows += (Arrow((ANY,), name) for name in (*self.order, END))
        reached = _reached(START, arrows)
        if apart := [name for name in self.order if name not in reached]:
            raise ConfigurationError(
                f"{_listed(apart)} cannot be reached from START: add an edge, or list it in the destinations= of "
                "the node whose Command goes there."
            )
        leading = _reached(END, [Arrow((arrow.target,), source) for arrow in arrows for source in arrow.sources])
        if stuck := [name for name in self.order if name not in leading]:
            raise ConfigurationError(
                f"{_listed(stuck)} has no way to END: add an edge, or give a node that returns a Command its "
                "destinations=."
            )

    def tasks_for(self, choice: Any, chooser: str, targets: Mapping[Hashable, str] | None = None) -> list[Task]:
        """What a route returned, or a command's `goto`, as tasks."""
        tasks: list[Task] = []
        for each in choice if isinstance(choice, list | tuple | set) else [choice]:
            if isinstance(each, Send):
                tasks.append(
                    {"node": self._target(each.node, chooser, None), "input": checked_copy(each.arg, "A Send")}
                )
            else:
                tasks.append({"node": self._target(each, chooser, targets)})
        return [task for task in tasks if task["node"] != END]

    def advance(self, before: Frontier, finished: Iterable[str], chosen: Iterable[Task]) -> Frontier:
        """What follows along the edges of the `finished` nodes, and from what routes and commands have `chosen`."""
        due, sent = set(before.get("deferred", ())), []
        for task in chosen:
            if len(task) > 1:
                sent.append(task)
            else:
                due.add(task["node"])
        if len(sent) > MAX_ITEMS:
            raise MemberError(f"A step takes at most {MAX_ITEMS:,} Sends, not {len(sent):,}: send items in batches.")
        for node in (finished := dict.fromkeys(finished)):
            due.update(self._plain.get(node, ()))
        arrived = self._arrivals(before, finished) if self._joins else {}
        complete = [number for number in arrived if len(arrived[number]) == len(self._joins[number].sources)]
        for number in complete:
            due.add(self._joins[number].target)
        due.discard(END)
        held = due & self.deferred if sent or not due <= self.deferred else set()
        for number in complete:
            if self._joins[number].target not in held:
                del arrived[number]
        tasks: list[Task] = [{"node": name} for name in sorted(due - held, key=self.order.__getitem__)]
        after: Frontier = {"next": tasks + sent}
        if arrived:
            after["arrived"] = arrived
        if held:
            after["deferred"] = sorted(held)
        return after

    def unfinished_joins(self, frontier: Frontier) -> Iterator[str]:
        for number, arrived in frontier.get("arrived", {}).items():
            join = self._joins[number]
            missing = [name for name in join.sources if name not in arrived]
            if join.target != END:
                yield f"The graph ended while {join.target!r} still waited for {', '.join(map(shown, missing))}."

    def _arrivals(self, before: Frontier, finished: Iterable[str]) -> dict[int, list[str]]:
        arrived = {number: list(names) for number, names in before.get("arrived", {}).items()}
        for node in finished:
            for number in self._joins_from.get(node, ()):
                if node not in arrived.setdefault(number, []):
                    arrived[number].append(node)
        return arrived

    def _target(self, choice: Any, chooser: str, targets: Mapping[Hashable, str] | None) -> str:
        if type(choice) is str and choice in (targets or self.order):
            return targets[choice] if targets else choice
        as_text = (str(choice), str(choice).lower()) if targets and isinstance(choice, int) else ()  # a file's labels
        for key in (choice, _plain_value(choice), *as_text) if isinstance(choice, Hashable) else ():
            if targets and key in targets:
                return targets[key]
            if isinstance(key, str) and (key == END or (not targets and key in self.order)):
                return str.__str__(key)
        known = [str(_plain_value(key)) for key in targets or (*self.order, END)]
        advice = did_you_mean(str(choice), known) or f" It may choose {text_of(', '.join(map(shown, known)), 500)}."
        raise MemberError(f"{chooser} chose {text_of(choice, 200, repr)}, which leads to no node.{advice}")


def frontier_in(output: Mapping[str, Any]) -> dict[str, Any]:
    return {part: output[part] for part in Frontier.__annotations__ if part in output}


def annotated_targets(function: Callable[..., Any], in_command: bool = False) -> list[str] | None:
    """The nodes that a return annotation such as `Literal["a", "b"]` names, if it allows no others."""

    def names_in(hint: Any, is_wanted: bool) -> Iterator[Any]:
        if get_origin(hint) is Literal:
            yield from map(_plain_value, get_args(hint) if is_wanted else ())
        elif is_wanted and not get_args(hint):
            yield hint
        else:
            for argument in get_args(hint):
                yield from names_in(argument, is_wanted or get_origin(hint) is Command)

    try:
        hint = get_type_hints(function if inspect.isroutine(function) else type(function).__call__).get("return")
    except (NameError, TypeError):
        return None
    names = list(names_in(hint, not in_command))
    return names if names and all(isinstance(name, str) for name in names) else None


def _plain_value(value: Any) -> Any:
    return value.value if isinstance(value, Enum) else value


def _reached(origin: str, arrows: Sequence[Arrow]) -> set[str]:
    leaving = defaultdict(list)
    for number, arrow in enumerate(arrows):
        for source in arrow.sources:
            leaving[source].append(number)
    missing, reached, waiting = [len(arrow.sources) for arrow in arrows], {origin}, [origin]
    while waiting:
        for number in leaving[waiting.pop()]:
            missing[number] -= 1
            if not missing[number] and (target := arrows[number].target) not in reached:
                reached.add(target)
                waiting.append(target)
    return reached


def _listed(names: Sequence[str]) -> str:
    others = f" (like {text_of(', '.join(map(repr, names[1:])), 300)})" if names[1:] else ""
    return f"The node {names[0]!r}{others}"
