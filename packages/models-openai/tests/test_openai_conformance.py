import pytest

from ferrule_conformance import ModelConformance
from ferrule_conformance.responses_server import ResponsesServer
from ferrule_models_openai import AzureOpenAIModel, OpenAIModel


class TestOpenAI(ModelConformance):
    def make_model(self, url, api_key, **options):
        return OpenAIModel("m", api_base=url, api_key=api_key, **options)


@pytest.mark.needs("time, as it repeats the suite")
class TestAzure(ModelConformance):
    def make_model(self, url, api_key, **options):
        return AzureOpenAIModel("m", azure_endpoint=url, api_key=api_key, **options)


class TestResponses(ModelConformance):
    stop_parameter = None

    def make_server(self):
        return ResponsesServer()

    def make_model(self, url, api_key, **options):
        return OpenAIModel("m", api_base=url, api_key=api_key, api="responses", **options)


@pytest.mark.needs("time, as it repeats the suite")
class TestAzureResponses(TestResponses):
    def make_model(self, url, api_key, **options):
        return AzureOpenAIModel("m", azure_endpoint=url, api_key=api_key, api="responses", **options)
