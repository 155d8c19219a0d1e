"""Offers the command."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_commands() -> Factories:
    return {"plugins": "ferrule_plugins._command:plugins"}
