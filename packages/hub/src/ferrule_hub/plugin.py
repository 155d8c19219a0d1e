"""Offers the tools by name."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_tools() -> Factories:
    return {"transcriber": "ferrule_hub:SpeechToTextTool"}
