"""Model calls from an agent's code, and from your own tools."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_tools_llm._ask import ask_llm
    from ferrule_tools_llm._tool import LLMTool

__all__ = ["LLMTool", "ask_llm"]
__getattr__ = lazy_exports(__name__, {"LLMTool": "._tool", "ask_llm": "._ask"})
