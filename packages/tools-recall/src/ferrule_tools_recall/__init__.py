"""Long-term memory across runs."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_tools_recall._onnx import OnnxEmbedder
    from ferrule_tools_recall._recall import Embedder, Recall
    from ferrule_tools_recall._shelf import Memory

__all__ = ["Embedder", "Memory", "OnnxEmbedder", "Recall"]
__getattr__ = lazy_exports(
    __name__, {"Embedder": "._recall", "Memory": "._shelf", "OnnxEmbedder": "._onnx", "Recall": "._recall"}
)
