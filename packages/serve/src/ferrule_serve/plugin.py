"""Offers the commands `ferrule serve` and `ferrule worker`."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_commands() -> Factories:
    return {"serve": "ferrule_serve._commands:serve", "worker": "ferrule_serve._commands:worker"}
