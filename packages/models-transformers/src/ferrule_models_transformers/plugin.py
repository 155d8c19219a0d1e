"""Offers the model by name."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_models() -> Factories:
    return dict.fromkeys(["transformers", "TransformersModel"], "ferrule_models_transformers:TransformersModel")
