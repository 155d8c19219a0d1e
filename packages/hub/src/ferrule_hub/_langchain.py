"""A LangChain tool as a Ferrule tool."""

from typing import Any

from ferrule.errors import ToolDefinitionError
from ferrule.tools import Tool
from ferrule_hub._foreign import as_input, python_name, python_names


def tool_from_langchain(langchain_tool: Any) -> Tool:
    if isinstance(langchain_tool, type) or not all(hasattr(langchain_tool, each) for each in ("invoke", "args")):
        raise ToolDefinitionError(
            f"from_langchain takes an instance of a LangChain tool, not a {type(langchain_tool).__name__}: "
            "for a toolkit, convert each of its get_tools()."
        )
    return LangChainTool(langchain_tool)


class LangChainTool(Tool):
    """Calls go through `invoke`, so LangChain's own validation and callbacks apply."""

    output_type = "any"
    skip_forward_signature_validation = True

    def __init__(self, langchain_tool: Any) -> None:
        from langchain_core.utils.function_calling import convert_to_openai_tool

        super().__init__()
        self.langchain_tool = langchain_tool
        self.name = python_name(langchain_tool.name)
        self.description = langchain_tool.description or langchain_tool.name
        schema = convert_to_openai_tool(langchain_tool)["function"].get("parameters", {})
        properties, required = schema.get("properties", {}), schema.get("required", ())
        self._takes_text = "__arg1" in properties  # LangChain's name for the input of a tool without a schema
        if self._takes_text:
            properties, required = {"tool_input": {"type": "string"}}, ["tool_input"]
        self._originals = python_names(properties)
        self.inputs = {
            name: as_input(properties[original], schema.get("$defs", {}), optional=original not in required)
            for name, original in self._originals.items()
        }

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        """For a tool that is only async this gives an awaitable, which an agent awaits."""
        given = {
            self._originals[name]: value
            for name, value in self.bind(args, kwargs).items()
            if value is not None or self._takes_null(name)
        }
        call = self.langchain_tool.ainvoke if self._is_only_async() else self.langchain_tool.invoke
        return call(given["tool_input"] if self._takes_text else given)

    def _takes_null(self, name: str) -> bool:
        """Otherwise None stands for leaving the argument out."""
        kinds = self.inputs[name]["type"]
        return kinds == "any" or "null" in kinds

    def _is_only_async(self) -> bool:
        return getattr(self.langchain_tool, "func", True) is None
