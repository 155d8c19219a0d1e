import pytest

from ferrule.models import load_model
from ferrule_conformance import ModelConformance
from ferrule_conformance.anthropic_server import AnthropicServer
from ferrule_conformance.thinking import ThinkingConformance
from ferrule_models_anthropic import AnthropicModel


class TestAnthropic(ModelConformance):
    stop_parameter = "stop_sequences"
    prices = fits_images = native_code = True

    def make_server(self):
        return AnthropicServer()

    def make_model(self, url, api_key, **options):
        """The suite counts requests, so this is a model that refuses neither a forced call nor a temperature."""
        return AnthropicModel("claude-sonnet-4-6", api_base=url, api_key=api_key, **options)


class TestThinking(ThinkingConformance):
    def make_model(self, url):
        return AnthropicModel("claude-sonnet-5-5", api_base=url, api_key="key")


@pytest.mark.needs("LiteLLM, which is slow to import")
class TestThinkingThroughLiteLLM(ThinkingConformance):
    def make_model(self, url):
        pytest.importorskip("ferrule_models_litellm")
        return load_model("litellm:anthropic/claude-sonnet-5-5", api_base=url, api_key="key")
