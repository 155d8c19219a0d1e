"""Offers the models by name."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_models() -> Factories:
    openai, azure = "ferrule_models_openai:OpenAIModel", "ferrule_models_openai:AzureOpenAIModel"
    return {
        **dict.fromkeys(["openai", "OpenAIModel", "OpenAIServerModel"], openai),
        **dict.fromkeys(["azure", "AzureOpenAIModel", "AzureOpenAIServerModel"], azure),
    }
