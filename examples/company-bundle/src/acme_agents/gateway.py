"""The company's models, behind its OpenAI-compatible gateway."""

import os

from ferrule.errors import ConfigurationError
from ferrule.models import Model
from ferrule_models_openai import OpenAIModel

GATEWAY = "https://llm.acme.example/v1"


def gateway_model(model_id: str, temperature: float = 0.0) -> Model:
    """It takes no address, so no argument, file or variable can send a task elsewhere."""
    if not (key := os.environ.get("ACME_API_KEY")):
        raise ConfigurationError("There is no key for the gateway: set ACME_API_KEY.")
    return OpenAIModel(model_id, api_base=GATEWAY, api_key=key, temperature=temperature)
