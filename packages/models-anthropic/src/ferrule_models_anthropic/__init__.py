"""Claude, on Anthropic's Messages API."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_models_anthropic._model import AnthropicModel

__all__ = ["AnthropicModel"]
__getattr__ = lazy_exports(__name__, {"AnthropicModel": "._model"})
