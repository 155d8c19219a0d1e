"""Offers the three tools under one name."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_tools() -> Factories:
    return {"recall": "ferrule_tools_recall:Recall"}
