"""`Graph`: how one is built and checked, what it takes and gives, and its stored history."""

import inspect
import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self

from ferrule.agents import BaseAgent, MultiStepAgent
from ferrule.errors import ConfigurationError
from ferrule.flow import Flow
from ferrule.models import RetryPolicy
from ferrule.monitoring import LogLevel
from ferrule.runs import Run, RunOptions
from ferrule.stores import RunStore
from ferrule.utils import require_count, text_of
from ferrule_teams._failures import MemberError
from ferrule_teams._graph.commands import END, START, Values, shown
from ferrule_teams._graph.drawing import as_lines, as_mermaid
from ferrule_teams._graph.edges import Edges, Route, annotated_targets
from ferrule_teams._graph.execution import Execution
from ferrule_teams._graph.forks import fork_graph
from ferrule_teams._graph.handoffs import Handoffs
from ferrule_teams._graph.history import Checkpoint, Replay, checkpoints_of, outputs_of
from ferrule_teams._graph.nodes import AgentNode, Errors, GraphNode, Node, ToolNode, keys_of
from ferrule_teams._graph.packing import require_whole
from ferrule_teams._graph.schema import Schema
from ferrule_teams._graph.values import checked_copy
from ferrule_teams._handover import INPUT, Handover
from ferrule_teams._members import Function, ToolMember, as_member, name_of
from ferrule_teams._team import Team

Source = Callable[[Any], Any] | str | None

_EDGE_RULE = "An edge leads from START or from nodes, to a node or to END."


class Graph(Team):
    """A state graph: nodes update a shared `state`, and edges decide which nodes run next.

    `state` is a TypedDict, a dataclass or a pydantic model class.

    Args:
        input: For a task that is not a state, such as a manager's text: the key that gets it, or a function that makes
            an update of it.
        output: The key, or the function of the final state, that gives the answer. By default it is that state.
        max_steps: The most steps of one run. Nodes that run side by side are one step.
        limit: How many nodes run at once.
        nodes: As in a config file, like `edges`.
    """

    def __init__(
        self,
        state: type,
        *,
        input: Source = None,
        output: Source = None,
        max_steps: int = 1000,
        limit: int = 8,
        nodes: Mapping[str, Any] | None = None,
        edges: Iterable[Mapping[str, Any]] = (),
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._schema, self._edges, self._handoffs = Schema(state), Edges(), Handoffs()
        self._nodes: dict[str, Node] = {}
        self.input, self.output = self._key_or_function("input", input), self._key_or_function("output", output)
        if any(map(inspect.iscoroutinefunction, (input, output))):
            raise ConfigurationError("input and output cannot be async: do slow work in a node.")
        self.max_steps, self.limit = require_count("max_steps", max_steps), require_count("limit", limit)
        for name, node in (nodes or {}).items():
            settings = dict(node) if isinstance(node, Mapping) else {"run": node}
            self.add_node(name, settings.pop("run", None), **settings)
        for edge in edges:
            self._add_configured_edge(edge)
        if nodes:
            self.compile()

    def add_node(
        self,
        name: Any,
        node: Any = None,
        *,
        task: Source = None,
        update: Source = None,
        output_type: Any = None,
        retry: RetryPolicy | int | None = None,
        retry_on: Errors = Exception,
        pause_before: bool = False,
        defer: bool = False,
        destinations: Iterable[str] = (),
        handoffs: Iterable[str] = (),
    ) -> Self:
        """Add a function of the state, a tool, an agent, a team or a graph. Without a name, it goes by its own.

        Args:
            task: What it is given in place of the state: a key, a template such as "Explain {topic}", or a function.
            update: The key that gets its answer, or a function that makes of that an update or a `Command`.
            output_type: What an agent must answer with. Without `update`, its fields are the update.
            retry: A policy or a number of attempts, for the exceptions in `retry_on`.
            pause_before: Ask the approver first, or else pause the stored run. The verdict may edit the state.
            defer: Once due, wait until no other node is.
            destinations: Where its `Command` may go, unless a return annotation says so.
            handoffs: The nodes that this agent may hand its conversation over to.
        """
        if node is None and not isinstance(name, str):
            name, node = name_of(as_member(name, "A node")), name
        self._check_new_name(name)
        member = as_member(node, f"The node {name!r}")
        if any(agent is self for agent in _agents_in(member)):
            raise ConfigurationError(f"The node {name!r} holds this very graph: use an edge back to make a cycle.")
        if output_type is not None and isinstance(member, Function):
            raise ConfigurationError(f"output_type is for an agent or a team, which the node {name!r} is not.")
        if (handoffs := _names("handoffs", handoffs)) and (output_type or not isinstance(member, MultiStepAgent)):
            raise ConfigurationError(f"The node {name!r} has handoffs, so it must be an agent, without output_type.")
        if not (task is None or isinstance(task, str) or callable(task)):
            raise ConfigurationError(f"task must be a key, a template or a function, not {type(task).__name__}.")
        if update is None:
            self._schema.check_keys(keys_of(output_type), f"The output_type of {name!r}")
        commander = update if callable(update) else node
        destinations = _names("destinations", destinations) or annotated_targets(commander, in_command=True) or []
        kind: Callable[..., Node] = ToolNode if isinstance(member, ToolMember) else Node
        if not isinstance(member, Function):
            kind = partial(GraphNode, inner=member._schema) if isinstance(member, Graph) else AgentNode
        make = partial(
            kind,
            task=task,
            update=self._key_or_function(f"The update of {name!r}", update),
            output_type=output_type,
            retry=retry if isinstance(retry, RetryPolicy | None) else RetryPolicy(require_count("retry", retry)),
            retry_on=_error_classes(retry_on),
            pause_before=pause_before,
            handoffs=handoffs,
        )
        if type(member := self.enlist(node, name)) is Function:
            member.name = name
        self._nodes[name] = make(name=name, member=member, schema=self._schema, edges=self._edges)
        self._edges.add_node(name, [*destinations, *handoffs], defer)
        if handoffs and self._handoffs not in self.plugins:
            self.plugins.append(self._handoffs)
        return self

    def add_edge(self, source: str | Sequence[str], target: str) -> Self:
        """Run `target` after `source`; or, with several, once all of them have finished."""
        sources = _names("An edge's source", source)
        if not sources or END in sources or START in _names("An edge's target", [target]):
            raise ConfigurationError(_EDGE_RULE)
        self._edges.add(sources, target)
        return self

    def add_conditional_edges(
        self, source: str, route: Callable[..., Any], path_map: Mapping[Hashable, str] | Iterable[str] | None = None
    ) -> Self:
        """After `source`, go where `route(state)` says: to a node, to END, with a `Send`, or a list of those.

        Args:
            path_map: The nodes that it may name, or the node for each thing that it may return. By default those of a
                `Literal` return annotation, or else any.
        """
        if type(as_member(route, "A route")) is not Function:
            raise ConfigurationError("A route is a function of the state: make the agent a node, and route after it.")
        if isinstance(path_map, Mapping):
            targets = dict(zip(path_map, _names("path_map", path_map.values()), strict=True))
        else:
            names = annotated_targets(route) if path_map is None else _names("path_map", path_map)
            targets = {name: name for name in names or ()}
        if END in _names("An edge's source", [source]) or START in targets.values():
            raise ConfigurationError(_EDGE_RULE)
        function = Function(route, f"The route after {shown(source)}")
        self._edges.routes.setdefault(source, []).append(Route(function, targets or None))
        return self

    def compile(self) -> Self:
        """Check this graph and those inside it now, as each run does first. Raises `ConfigurationError`."""
        self._validate()
        return self

    def to_mermaid(self) -> str:
        """A flowchart, with dotted arrows for choices and thick ones for joins."""
        return as_mermaid(self._nodes, self._edges)

    def visualize(self) -> None:
        """Print the nodes and the edges."""
        super().visualize()
        self.logger.log_as("text", "\n".join(as_lines(self._nodes, self._edges)), level=LogLevel.OFF)

    def history(self, run_id: str) -> list[Checkpoint]:
        """A stored run at its start and after each step, so that `history(run_id)[n].step == n`."""
        return checkpoints_of(self._required_store().load(run_id), self._schema)

    def fork(
        self, run_id: str, step: int | None = None, *, new_id: str | None = None, edit: Mapping[str, Any] | None = None
    ) -> str:
        """A new stored run with the state after `step`, and with the values in `edit`. Go on with `resume`."""
        copy = partial(super().fork, run_id, new_id=new_id)
        return fork_graph(self._required_store(), self._schema, run_id, step, dict(edit or {}), copy)

    def accept(self, order: RunOptions) -> RunOptions:
        order = super().accept(order)
        if order.task is None or not self._schema.is_update(given := (order.additional_args or {}).get(INPUT)):
            return order
        self._schema.check_keys(given := self._schema.values_of(given), "The input")
        packed = self._schema.packer.pack(checked_copy(given, "The input"))
        return replace(order, additional_args={**(order.additional_args or {}), INPUT: packed})

    def work(self, run: Run, given: Handover) -> Flow[Any]:
        if run.parent:
            self.compile()
        execution = Execution(run, self._schema, self._nodes, self._edges, self.limit)
        max_steps = self.max_steps if run.options.max_steps is None else run.options.max_steps
        values = yield from execution.to_end(partial(self._read_input, given.value), max_steps)
        return self._answer_in(values)

    def restore_output(self, run: Run, stored: Any) -> Any:
        """The store's own copy of the answer has lost its classes."""
        return self._answer_in(Replay(self._schema, outputs_of(run.memory.steps)).whole_values())

    def outline(self) -> dict[str, Any]:
        nodes = {f"the node {name}": [type(node).__name__, node.member.outline()] for name, node in self._nodes.items()}
        return {"the state": sorted(self._schema.keys), "the set of edges": self._edges.outline(), **nodes}

    def _validate(self) -> None:
        self._edges.check()
        self._offer_handoffs()
        super()._validate()

    def _read_input(self, task: Any) -> Values:
        task = require_whole(self._schema.packer.unpack(checked_copy(task, "The input")), "The input")
        if not self._schema.is_update(task):
            task = self._as_update(task)
        if not self._schema.is_update(task):
            raise ConfigurationError(
                f"The graph was given {text_of(task, 100, repr)}: give it a dict of its state's keys, or name the key "
                'for such a task, as in Graph(State, input="question").'
            )
        self._schema.check_keys(given := self._schema.values_of(task), "The input")
        return given

    def _as_update(self, task: Any) -> Any:
        """A task that is not a state, such as text from a command line or a manager."""
        if self.input:
            return self.input(task) if callable(self.input) else {self.input: task}
        with suppress(TypeError, ValueError, RecursionError):
            if isinstance(parsed := json.loads(task), dict):
                return parsed
        return {"task": task} if "task" in self._schema.keys else task

    def _answer_in(self, values: Values) -> Any:
        state = self._schema.view(values)
        if not isinstance(self.output, str):
            return self.output(state) if self.output else state
        if self.output not in values:
            raise MemberError(f"The graph ended before any node had written {self.output!r}, which is its output.")
        return state[self.output] if self._schema.is_dict else getattr(state, self.output)

    def _key_or_function(self, subject: str, given: Source) -> Source:
        if isinstance(given, str):
            self._schema.check_keys([given], subject)
        elif not (given is None or callable(given)):
            raise ConfigurationError(f"{subject} must be a key of the state or a function, not {type(given).__name__}.")
        return given

    def _check_new_name(self, name: Any) -> None:
        if not (isinstance(name, str) and name.strip() and name.isprintable()) or name in (START, END):
            raise ConfigurationError(f"A node's name is printable text other than START and END, not {name!r:.100}.")
        if name in self._nodes:
            raise ConfigurationError(f"The graph already has a node {name!r}: give this one another name.")

    def _offer_handoffs(self) -> None:
        for name, node in self._nodes.items():
            if END in node.handoffs:
                raise ConfigurationError(f"{name!r} cannot hand over to END: an edge takes it there when it answers.")
            self._handoffs.offer(name, {each: self._nodes[each].member.description or "" for each in node.handoffs})

    def _add_configured_edge(self, edge: Mapping[str, Any]) -> None:
        if not (isinstance(edge, Mapping) and "from" in edge and {"from"} < edge.keys() <= {"from", "to", "route"}):
            raise ConfigurationError(f"An edge has `from`, and `to` or `route` or both, unlike {edge!r:.200}.")
        source, to = _with_ends(edge["from"]), _with_ends(edge.get("to"))
        if "route" in edge:
            self.add_conditional_edges(source, edge["route"], to)
        else:
            for target in _names("Without a route, `to`", to):
                self.add_edge(source, target)

    def _required_store(self) -> RunStore:
        if self.store is None:
            raise ConfigurationError('Only a stored run has a history: give the graph store="sqlite:///runs.db".')
        return self.store


def _agents_in(member: object) -> Iterator[BaseAgent]:
    if isinstance(member, BaseAgent):
        yield member
        for each in member.managed_agents.values():
            yield from _agents_in(each)


def _names(subject: str, given: Any) -> list[str]:
    """An enum of text gives its values."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str | dict)
    names = list(given) if is_several else [given]
    if not all(isinstance(name, str) for name in names):
        raise ConfigurationError(f"{subject} must be the name of a node, not {text_of(given, 100, repr)}.")
    return [str.__str__(name) for name in names]


def _with_ends(names: Any) -> Any:
    if isinstance(names, Mapping):
        return {label: _with_ends(name) for label, name in names.items()}
    return list(map(_with_ends, names)) if isinstance(names, list) else {"START": START, "END": END}.get(names, names)


def _error_classes(given: Any) -> Errors:
    classes = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(each, type) and issubclass(each, Exception) for each in classes):
        raise ConfigurationError(f"retry_on must be an exception class or a tuple of them, not {given!r:.100}.")
    return classes
