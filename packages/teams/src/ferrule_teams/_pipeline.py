"""Members one after another."""

from collections.abc import Iterable
from typing import Any

from ferrule.flow import Flow
from ferrule.runs import Run
from ferrule_teams._handover import Handover
from ferrule_teams._team import Team


class Pipeline(Team):
    """Runs members in sequence. Each gets the result of the one before, and the last gives the answer."""

    def __init__(self, members: Iterable[Any], **options: Any) -> None:
        super().__init__(**options)
        self.members = self.enlist_all(members)

    def work(self, run: Run, given: Handover) -> Flow[Any]:
        for number, member in enumerate(self.members, 1):
            result = yield from self.turn(run, member, given, f"member{number}", final=number == len(self.members))
            given = Handover.of(result)
        return given.value
