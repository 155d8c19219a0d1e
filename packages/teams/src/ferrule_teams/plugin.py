"""Offers the teams as kinds of agent, for config files."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_agents() -> Factories:
    return {
        "pipeline": "ferrule_teams:Pipeline",
        "fan_out": "ferrule_teams:FanOut",
        "graph": "ferrule_teams:Graph",
        "router": "ferrule_teams:Router",
        "repeat": "ferrule_teams:Repeat",
        "vote": "ferrule_teams:Vote",
    }
