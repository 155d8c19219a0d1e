"""Offers the commands."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_commands() -> Factories:
    return {"doctor": "ferrule_plugins._doctor:doctor", "plugins": "ferrule_plugins._command:plugins"}
