"""A model for Hugging Face's inference providers and endpoints."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_models_huggingface._model import InferenceClientModel

__all__ = ["InferenceClientModel"]
__getattr__ = lazy_exports(__name__, dict.fromkeys(__all__, "._model"))
