"""Offers `ferrule skills`."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_commands() -> Factories:
    return {"skills": "ferrule_skills._command:skills"}
