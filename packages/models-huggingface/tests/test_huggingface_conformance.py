from ferrule_conformance import ModelConformance
from ferrule_models_huggingface import InferenceClientModel


class TestEndpoint(ModelConformance):
    prices = fits_images = native_code = compatible_servers = end_marker = True

    def make_model(self, url, api_key, **options):
        return InferenceClientModel("org/m", base_url=url, api_key=api_key, **options)
