"""The pause before a node, at which a person reads the state and may edit it."""

from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from ferrule.approvals import ActionRequest
from ferrule.errors import ToolDenied
from ferrule.events import Notice
from ferrule.flow import Flow
from ferrule.runs import Run
from ferrule.stores import RecordData
from ferrule_teams._failures import MemberError
from ferrule_teams._graph.commands import START, Overwrite, Values
from ferrule_teams._graph.records import Records
from ferrule_teams._graph.schema import Schema
from ferrule_teams._graph.values import ATOMS, copy_of


class Approval(NamedTuple):
    """`is_new` says that it was not given before a restart, so the node cannot have begun."""

    update: Values
    is_new: bool


@dataclass
class _Decision(RecordData):
    kind = "decision"
    verdict: dict[str, Any]


def approval(run: Run, records: Records, schema: Schema, key: str, node: str, values: Values) -> Flow[Approval]:
    """A decision holds for good, so after a refusal, or an edit that is wrong, the next request has a new key."""
    numbers, reason = count(1), ""
    while True:
        asked = f"{key}.try{next(numbers)}"
        if earlier := records.find(asked, f"The edit before {node!r}"):
            if "update" in earlier:
                return Approval(earlier["update"], is_new=False)
            reason = earlier["reason"]
            continue
        if _has_inexact_edits(run.recorded(asked, _Decision)):
            reason = "The run stopped before the last edit was saved whole: make it again."
            continue
        request = ActionRequest(node, copy_of(values), "tool", run.path, run.id, reason)
        if not (verdict := (yield from run.request_approval(request, asked))):
            yield from records.write(asked, {"reason": ""})
            raise ToolDenied(
                f"The node {node!r} was denied and did not run{f': {verdict.reason}' if verdict.reason else '.'}"
            )
        update = {name: Overwrite(copy_of(value)) for name, value in (verdict.arguments or {}).items()}
        try:
            schema.check_keys(update, f"The edit before {node!r}", MemberError)
            schema.view(schema.merged(values, [[(START, update)]]))
        except MemberError as error:
            yield from records.write(asked, {"reason": (reason := str(error))})
            if run.approver:  # which would make the same edit for ever
                raise
            yield from run.emit(Notice("edit", reason), node)
            continue
        yield from records.write(asked, {"update": update})
        return Approval(update, is_new=True)


def _has_inexact_edits(decision: _Decision | None) -> bool:
    """The run's own record of a decision has a dict for each model. It is alone only if a crash came right after it."""
    return decision is not None and not ATOMS.issuperset(map(type, (decision.verdict["arguments"] or {}).values()))
