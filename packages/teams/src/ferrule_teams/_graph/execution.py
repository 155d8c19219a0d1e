"""One run of a graph. A step runs the nodes that are due, merges their updates, and finds the next ones."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar, cast

from ferrule.errors import AgentMaxStepsError, ConfigurationError
from ferrule.events import Notice, StepStarted
from ferrule.flow import Flow
from ferrule.memory import ActionStep
from ferrule.runs import Run
from ferrule.usage import Timing
from ferrule.utils import text_of, truncate_content
from ferrule_teams._branches import Branches
from ferrule_teams._failures import MemberError
from ferrule_teams._graph.changes import apply_changes, changes_between
from ferrule_teams._graph.commands import START, NodeUpdate, Task, Values, Write, shown
from ferrule_teams._graph.edges import Edges, Frontier, frontier_in
from ferrule_teams._graph.history import Replay, outputs_of
from ferrule_teams._graph.nodes import Node, Result
from ferrule_teams._graph.pauses import approval
from ferrule_teams._graph.records import HALTED, Records
from ferrule_teams._graph.schema import Schema
from ferrule_teams._graph.values import copy_of
from ferrule_teams._team import variables_of

SHOWN_UPDATES = 20

T = TypeVar("T")


class Execution:
    """`values` is the state. `saved` is what it was at the last step, and `writes` are the updates since."""

    def __init__(self, run: Run, schema: Schema, nodes: Mapping[str, Node], edges: Edges, limit: int) -> None:
        self.run, self.schema, self.nodes, self.edges, self.limit = run, schema, nodes, edges, limit
        self.records, self.variables = Records(run, schema.packer), variables_of(run)
        self.has_pauses = any(node.pause_before for node in nodes.values())
        if self.has_pauses and not (self.records.is_stored or run.approver):
            raise ConfigurationError("A graph that pauses needs store= to wait for a decision, or approver= to ask.")
        outputs = outputs_of(run.memory.steps)
        self.values = self.saved = Replay(schema, outputs).whole_values()
        self.writes: list[Write] = []
        self.frontier: Frontier = {}
        self.step_number = len(outputs)  # through the whole conversation, as `fork` counts
        self.may_have_begun = True  # the next step's nodes, before a restart

    def to_end(self, read_input: Callable[[], Values], max_steps: int) -> Flow[Values]:
        run, taken = self.run, len(outputs := outputs_of(self.run.earlier_steps))
        if outputs:
            self.frontier = self.records.unpack(frontier_in(outputs[-1]), "A Send")
            run.set_state(outputs[-1].get("state", run.state))
        else:
            yield from self._begin(read_input)
        while self.frontier["next"] or not taken:  # the input is kept with the first step, so there always is one
            run.stop.check()
            if taken >= max_steps or run.is_winding_down:
                if not self.may_have_begun:
                    yield from self.records.write(HALTED, True)
                run.check_winding_down()
                raise AgentMaxStepsError(
                    f"The graph has taken {taken:,} steps, and {_named(self.frontier['next'])} would be next: make "
                    "its cycle end, or raise max_steps. A stored run can be resumed with a higher one."
                )
            yield from self._take_step()
            taken, self.may_have_begun = taken + 1, False
        for message in self.edges.unfinished_joins(self.frontier):
            yield from run.emit(Notice("join", message))
        return self.values

    def _begin(self, read_input: Callable[[], Values]) -> Flow[None]:
        if start := self.records.find("input", "The input"):
            self.values, self.writes = copy_of(self.saved), start["updates"]
            apply_changes(self.values, start["changes"])
        else:
            given = read_input()
            self.writes = [(START, given)]
            self.values = (
                self.schema.merged(self.saved, [self.writes]) if self.step_number else self.schema.initial(given)
            )
            self.schema.view(self.values)
            start = {"updates": self.writes, "changes": changes_between(self.saved, self.values)}
            yield from self.records.write("input", start)
        if not (entry := self.records.find("entry", "A Send")):
            chosen = yield from self._follow_routes(START, self.values, (), "entry")
            entry, self.may_have_begun = self.edges.advance({}, [START], chosen), False
            yield from self.records.write("entry", entry)
        self.frontier = entry

    def _edit(self, update: Values) -> None:
        if update:
            self.writes.append((START, update))
            self.values = self.schema.merged(self.values, [[(START, update)]])

    def _take_step(self) -> Flow[None]:
        run, tasks = self.run, self.frontier["next"]
        self.step_number += 1
        step = ActionStep(self.step_number, Timing(time.time()))
        started = StepStarted(run.call_id(""), run.parent_span, self.step_number)
        with run.within(started.span, step):
            yield from run.publish(started)
            if self.has_pauses:
                yield from self._pause(tasks)
            if self.may_have_begun:
                yield from self._warn_of_repeats(tasks)
            results = yield from self._gather({n: self._run_task(f"node{n}", task) for n, task in enumerate(tasks, 1)})
            yield from self._merge_and_route(tasks, list(results.values()))
        yield from self._finish(step)

    def _pause(self, tasks: Sequence[Task]) -> Flow[None]:
        names = dict.fromkeys(task["node"] for task in tasks if self.nodes[task["node"]].pause_before)
        for number, name in enumerate(names, 1):
            given = yield from approval(self.run, self.records, self.schema, f"pause{number}", name, self.values)
            self._edit(given.update)
            self.may_have_begun &= not given.is_new

    def _warn_of_repeats(self, tasks: Sequence[Task]) -> Flow[None]:
        """Tools and agents record each effect. What a function did before it was cut off, nobody knows."""
        if self.records.has(HALTED) and not self.records.has("resumed"):
            yield from self.records.write("resumed", True)
            return
        functions = {f"node{n}": task for n, task in enumerate(tasks, 1) if type(self.nodes[task["node"]]) is Node}
        if unfinished := [task for key, task in functions.items() if not self.records.has(key)]:
            message = (
                f"The run stopped before {_named(unfinished)} had finished. A function begins again from its start"
            )
            yield from self.run.emit(Notice("unknown_outcome", f"{message}, so what it had done is done again."))

    def _run_task(self, key: str, task: Task) -> Flow[Result]:
        run, name = self.run, task["node"]
        if earlier := self.records.find(key, f"The result of {name!r}"):
            return cast(Result, earlier)
        run.stop.check()
        result = yield from self.nodes[name].run(run, key, task, self.values, self.variables)
        yield from self.records.write(key, result)
        for update in result["updates"]:
            yield from run.emit(NodeUpdate(name, copy_of(update), self.step_number), name)
        return result

    def _merge_and_route(self, tasks: Sequence[Task], results: Sequence[Result]) -> Flow[None]:
        """A route sees its own node's update, but not those of the nodes beside it."""
        before, writes, finished, routes = self.values, [], [], {}
        for number, (task, result) in enumerate(zip(tasks, results, strict=True)):
            writes.append([(task["node"], update) for update in result["updates"]])
            self.writes += writes[-1]
            if "state" in result:
                self.run.set_state(result["state"])
            if not result.get("hands_over"):
                finished.append(number)
        self._merge(writes)
        for number in finished:
            if (name := tasks[number]["node"]) in self.edges.routes:
                base, own = (self.values, ()) if len(tasks) == 1 else (before, writes[number])
                routes[number] = self._follow_routes(name, base, own, f"node{number + 1}")
        choices = yield from self._gather(routes)
        chosen: list[Task] = []
        for number, result in enumerate(results):
            chosen += result.get("goto", ())
            chosen += choices.get(number, ())
        self.frontier = self.edges.advance(self.frontier, [tasks[number]["node"] for number in finished], chosen)

    def _merge(self, writes: Sequence[Sequence[Write]]) -> None:
        try:
            self.values = self.schema.merged(self.values, writes)
            if not self.schema.is_dict:
                self.schema.view(self.values, after=[node for each in writes for node, _ in each])
        except MemberError as error:
            if self.records.is_stored:
                error.reword(f"{error}\nA resume uses these updates again. To run their nodes anew, fork the run.")
            raise

    def _follow_routes(self, source: str, values: Values, writes: Sequence[Write], key: str) -> Flow[list[Task]]:
        values, tasks = self.schema.merged(values, [writes]) if writes else values, []
        for number, route in enumerate(self.edges.routes.get(source, ()), 1):
            state = self.schema.view(values, after=[source])
            choice = yield from route.function.call(self.run, f"{key}.route{number}", state, self.variables)
            tasks += self.edges.tasks_for(choice, route.function.name, route.targets)
        return tasks

    def _finish(self, step: ActionStep) -> Flow[None]:
        run = self.run
        output = {"updates": self.writes, "changes": changes_between(self.saved, self.values), **self.frontier}
        if run.state != "success":
            output["state"] = run.state
        step.observations, step.timing.end_time = _described(self.writes), time.time()
        step.action_output = self.records.pack(output)
        yield from run.record_step(step)
        step.action_output = output
        self.saved, self.writes = self.values, []
        yield from run.call_back(step)
        yield from run.emit(step)

    def _gather(self, flows: dict[int, Flow[T]]) -> Flow[dict[int, T]]:
        """When one fails the others still finish, so that a resume has only that one left to do."""
        if len(flows) == 1:
            [(number, flow)] = flows.items()
            return {number: (yield from flow)}
        if not flows:
            return {}
        branches = Branches(self.run, "failures")
        yield from branches.gather(flows, self.limit)
        if branches.errors:
            raise branches.errors[min(branches.errors)]
        return branches.values


def _named(tasks: Sequence[Task]) -> str:
    return truncate_content(", ".join(dict.fromkeys(shown(task["node"]) for task in tasks)), 300)


def _described(writes: Sequence[Write]) -> str:
    lines = [
        f"{'START' if node == START else node}: {text_of(update, 2000)}" for node, update in writes[:SHOWN_UPDATES]
    ]
    return "\n".join([*lines, f"and {len(writes) - len(lines):,} more"] if len(writes) > len(lines) else lines)
