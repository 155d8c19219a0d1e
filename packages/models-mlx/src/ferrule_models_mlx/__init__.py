"""Models for Ferrule on Apple silicon, through MLX."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_models_mlx._model import MLXModel

__all__ = ["MLXModel"]
__getattr__ = lazy_exports(__name__, {"MLXModel": "._model"})
