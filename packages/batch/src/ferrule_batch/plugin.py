"""Offers the commands and the runners."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_commands() -> Factories:
    return {"eval": "ferrule_batch._eval_command:command", "export": "ferrule_batch._export_command:command"}


@hookimpl
def register_runners() -> Factories:
    return {"local": "ferrule_batch:LocalRunner", "ray": "ferrule_batch:RayRunner"}
