"""Offers the model by name."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_models() -> Factories:
    return dict.fromkeys(
        ["bedrock", "AmazonBedrockModel", "AmazonBedrockServerModel"], "ferrule_models_bedrock:AmazonBedrockModel"
    )
