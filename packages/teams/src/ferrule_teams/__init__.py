"""Fixed workflows of agents, functions and other teams."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_teams._failures import Failure, MemberError
    from ferrule_teams._fan_out import FanOut
    from ferrule_teams._handover import Handover
    from ferrule_teams._pipeline import Pipeline
    from ferrule_teams._repeat import Repeat
    from ferrule_teams._router import Router
    from ferrule_teams._team import Team
    from ferrule_teams._vote import Vote

__all__ = ["Failure", "FanOut", "Handover", "MemberError", "Pipeline", "Repeat", "Router", "Team", "Vote"]
__getattr__ = lazy_exports(
    __name__,
    {
        "Failure": "._failures",
        "FanOut": "._fan_out",
        "Handover": "._handover",
        "MemberError": "._failures",
        "Pipeline": "._pipeline",
        "Repeat": "._repeat",
        "Router": "._router",
        "Team": "._team",
        "Vote": "._vote",
    },
)
