"""Offers the five tools under one name."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_tools() -> Factories:
    return {"files": "ferrule_tools_files:FileTools"}
