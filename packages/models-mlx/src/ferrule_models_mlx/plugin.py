"""Offers the model by name."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_models() -> Factories:
    return dict.fromkeys(["mlx", "MLXModel"], "ferrule_models_mlx:MLXModel")
