"""Offers the model by name."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_models() -> Factories:
    return dict.fromkeys(["local", "llamacpp", "LlamaCppModel"], "ferrule_models_llamacpp:LlamaCppModel")
