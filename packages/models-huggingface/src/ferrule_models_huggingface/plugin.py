"""Offers the model by name."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_models() -> Factories:
    return dict.fromkeys(["huggingface", "InferenceClientModel"], "ferrule_models_huggingface:InferenceClientModel")
