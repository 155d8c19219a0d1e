import pytest

from ferrule_conformance import ModelConformance
from ferrule_conformance.anthropic_server import AnthropicServer
from ferrule_models_litellm import LiteLLMModel, LiteLLMRouterModel

pytestmark = pytest.mark.needs("LiteLLM, which is slow to import")


class TestOpenAIRoute(ModelConformance):
    def make_model(self, url, api_key, **options):
        return LiteLLMModel("openai/m", api_base=url, api_key=api_key, **options)


class TestAnthropicRoute(ModelConformance):
    stop_parameter = "stop_sequences"

    def make_server(self):
        return AnthropicServer()

    def make_model(self, url, api_key, **options):
        return LiteLLMModel("anthropic/claude-sonnet-4-6", api_base=url, api_key=api_key, **options)


class TestRouter(ModelConformance):
    def make_model(self, url, api_key, **options):
        deployment = {"model": "openai/m", "api_base": url, "api_key": api_key}
        return LiteLLMRouterModel("group", [{"model_name": "group", "litellm_params": deployment}], **options)
