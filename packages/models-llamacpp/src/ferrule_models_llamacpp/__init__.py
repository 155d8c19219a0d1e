"""Ferrule's embedded model, and any GGUF model, through llama.cpp."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_models_llamacpp._model import LlamaCppModel

__all__ = ["LlamaCppModel"]
__getattr__ = lazy_exports(__name__, {"LlamaCppModel": "._model"})
