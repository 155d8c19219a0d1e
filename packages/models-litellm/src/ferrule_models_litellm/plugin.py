"""Offers the models by name."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_models() -> Factories:
    return {
        **dict.fromkeys(["litellm", "LiteLLMModel"], "ferrule_models_litellm:LiteLLMModel"),
        **dict.fromkeys(["litellm-router", "LiteLLMRouterModel"], "ferrule_models_litellm:LiteLLMRouterModel"),
    }
