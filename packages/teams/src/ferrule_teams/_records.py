"""What a team stores of its own. The kind and the fields are part of the stored format."""

from dataclasses import dataclass
from typing import Any

from ferrule.stores import RecordData


@dataclass
class TurnRecord(RecordData):
    """A member's result, under the member's name; or the accepted failures of branches, by their numbers."""

    kind = "result"
    tool: str
    value: Any
    state: str = "success"
