"""Offers the command `ferrule ui`."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_commands() -> Factories:
    return {"ui": "ferrule_ui_gradio._command:ui"}
