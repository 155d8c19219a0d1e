"""A model for Amazon Bedrock's Converse API."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_models_bedrock._model import AmazonBedrockModel, AmazonBedrockServerModel

__all__ = ["AmazonBedrockModel", "AmazonBedrockServerModel"]
__getattr__ = lazy_exports(__name__, dict.fromkeys(__all__, "._model"))
