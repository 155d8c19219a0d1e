"""Fixed workflows and state graphs of agents, functions and other teams."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_teams._failures import Failure, MemberError
    from ferrule_teams._fan_out import FanOut
    from ferrule_teams._graph.commands import END, START, Command, NodeUpdate, Overwrite, Send
    from ferrule_teams._graph.graph import Graph
    from ferrule_teams._graph.history import Checkpoint
    from ferrule_teams._handover import Handover
    from ferrule_teams._pipeline import Pipeline
    from ferrule_teams._repeat import Repeat
    from ferrule_teams._router import Router
    from ferrule_teams._team import Team
    from ferrule_teams._vote import Vote

__all__ = [
    "END",
    "START",
    "Checkpoint",
    "Command",
    "Failure",
    "FanOut",
    "Graph",
    "Handover",
    "MemberError",
    "NodeUpdate",
    "Overwrite",
    "Pipeline",
    "Repeat",
    "Router",
    "Send",
    "Team",
    "Vote",
]
__getattr__ = lazy_exports(
    __name__,
    {
        **dict.fromkeys(("END", "START", "Command", "NodeUpdate", "Overwrite", "Send"), "._graph.commands"),
        "Checkpoint": "._graph.history",
        "Failure": "._failures",
        "FanOut": "._fan_out",
        "Graph": "._graph.graph",
        "Handover": "._handover",
        "MemberError": "._failures",
        "Pipeline": "._pipeline",
        "Repeat": "._repeat",
        "Router": "._router",
        "Team": "._team",
        "Vote": "._vote",
    },
)
