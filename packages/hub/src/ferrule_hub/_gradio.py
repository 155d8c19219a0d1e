"""A tool of the gradio-tools library as a Ferrule tool."""

import inspect
from typing import Any

from ferrule.errors import ToolDefinitionError
from ferrule.tools import Tool
from ferrule_hub._foreign import python_name


def tool_from_gradio(gradio_tool: Any) -> Tool:
    if isinstance(gradio_tool, type) or not all(hasattr(gradio_tool, each) for each in ("name", "description", "run")):
        raise ToolDefinitionError(
            f"from_gradio takes an object with name, description and run, not a {type(gradio_tool).__name__}: "
            "for a Gradio app, launch it and give its address to Tool.from_space."
        )
    return GradioTool(gradio_tool)


class GradioTool(Tool):
    """That library's tools take and give text, unless a parameter of `run` is annotated otherwise."""

    output_type = "string"
    skip_forward_signature_validation = untrusted = True

    def __init__(self, gradio_tool: Any) -> None:
        super().__init__()
        self.gradio_tool = gradio_tool
        self.name, self.description = python_name(gradio_tool.name), gradio_tool.description
        self.inputs = {
            name: _input(parameter)
            for name, parameter in inspect.signature(gradio_tool.run).parameters.items()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.gradio_tool.run(**{name: v for name, v in self.bind(args, kwargs).items() if v is not None})


def _input(parameter: inspect.Parameter) -> dict[str, Any]:
    kinds = {"_empty": "string", "str": "string", "int": "integer", "float": "number", "bool": "boolean"}
    annotation = getattr(parameter.annotation, "__name__", str(parameter.annotation))
    entry: dict[str, Any] = {"type": kinds.get(annotation, "any"), "description": ""}
    return entry if parameter.default is parameter.empty else entry | {"nullable": True}
