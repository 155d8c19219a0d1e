"""Offers the model by name."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_models() -> Factories:
    return dict.fromkeys(["anthropic", "AnthropicModel"], "ferrule_models_anthropic:AnthropicModel")
