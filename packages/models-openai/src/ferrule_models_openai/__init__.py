"""Models for OpenAI, Azure OpenAI and every compatible server."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_models_openai._models import AzureOpenAIModel, AzureOpenAIServerModel, OpenAIModel, OpenAIServerModel

__all__ = ["AzureOpenAIModel", "AzureOpenAIServerModel", "OpenAIModel", "OpenAIServerModel"]
__getattr__ = lazy_exports(__name__, dict.fromkeys(__all__, "._models"))
