"""Offers the model by name."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_models() -> Factories:
    return dict.fromkeys(["vllm", "VLLMModel"], "ferrule_models_vllm:VLLMModel")
