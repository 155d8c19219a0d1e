"""Models for Ferrule on your own GPU, through vLLM."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_models_vllm._model import VLLMModel

__all__ = ["VLLMModel"]
__getattr__ = lazy_exports(__name__, {"VLLMModel": "._model"})
