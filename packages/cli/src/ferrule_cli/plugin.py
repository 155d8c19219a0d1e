"""Offers the built-in commands."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_commands() -> Factories:
    return {
        "run": "ferrule_cli._run:run",
        "chat": "ferrule_cli._chat:chat",
        "resume": "ferrule_cli._resume:resume",
        "runs": "ferrule_cli._stored:runs",
        "show": "ferrule_cli._stored:show",
        "diff": "ferrule_cli._changes:diff",
        "apply": "ferrule_cli._changes:apply",
        "fork": "ferrule_cli._fork:fork",
    }
