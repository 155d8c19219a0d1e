from bedrock_standin import BedrockServer

from ferrule_conformance import ModelConformance
from ferrule_conformance.thinking import ThinkingConformance
from ferrule_models_bedrock import AmazonBedrockModel


class TestBedrock(ModelConformance):
    stop_parameter = "stopSequences"
    prices = fits_images = native_code = True
    cancels_while_waiting = False

    def make_server(self):
        return BedrockServer()

    def make_model(self, url, api_key, **options):
        region = {"region_name": "eu-west-1"}
        return AmazonBedrockModel("vendor.model-v1:0", client_kwargs=region, api_base=url, api_key=api_key, **options)


class TestThinking(ThinkingConformance):
    def make_server(self):
        return BedrockServer()

    def make_model(self, url):
        region = {"region_name": "us-east-1"}
        return AmazonBedrockModel("us.anthropic.claude-sonnet-5-5", client_kwargs=region, api_base=url, api_key="key")
