"""Models for every provider that LiteLLM reaches."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_models_litellm._models import LiteLLMModel, LiteLLMRouterModel

__all__ = ["LiteLLMModel", "LiteLLMRouterModel"]
__getattr__ = lazy_exports(__name__, dict.fromkeys(__all__, "._models"))
