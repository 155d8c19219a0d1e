import pytest

from ferrule.errors import TransientModelError
from ferrule_conformance import ModelConformance
from ferrule_conformance.anthropic_server import AnthropicServer, Reply
from ferrule_models_litellm import LiteLLMModel, LiteLLMRouterModel

pytestmark = pytest.mark.needs("LiteLLM, which is slow to import")


class TestOpenAIRoute(ModelConformance):
    prices = fits_images = native_code = compatible_servers = end_marker = True

    def make_model(self, url, api_key, **options):
        return LiteLLMModel("openai/m", api_base=url, api_key=api_key, **options)


class TestAnthropicRoute(ModelConformance):
    prices = fits_images = native_code = True
    stop_parameter = "stop_sequences"

    def make_server(self):
        return AnthropicServer()

    def make_model(self, url, api_key, **options):
        return LiteLLMModel("anthropic/claude-sonnet-4-6", api_base=url, api_key=api_key, **options)


class TestRouter(ModelConformance):
    prices = fits_images = native_code = compatible_servers = True

    def make_model(self, url, api_key, **options):
        deployment = {"model": "openai/m", "api_base": url, "api_key": api_key}
        return LiteLLMRouterModel("group", [{"model_name": "group", "litellm_params": deployment}], **options)

    def test_a_stream_needs_its_finish_reason(self, server, build):
        """The router reads the start of a stream before the adapter can watch it."""
        server.queue(Reply("Hello there", finish_reason=""))
        with pytest.raises(TransientModelError, match="finish_reason"):
            list(build().generate_stream([{"role": "user", "content": "Hi"}]))
