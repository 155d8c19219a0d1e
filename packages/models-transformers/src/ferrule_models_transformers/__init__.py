"""Text and vision models for Ferrule, through Hugging Face Transformers."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_models_transformers._model import TransformersModel

__all__ = ["TransformersModel"]
__getattr__ = lazy_exports(__name__, {"TransformersModel": "._model"})
