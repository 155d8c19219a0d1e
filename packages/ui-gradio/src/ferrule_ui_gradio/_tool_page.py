"""A form that calls one tool."""

import json
import sys
from contextlib import suppress
from typing import Any

import gradio as gr

from ferrule.agent_types import AgentAudio, handle_agent_output_types
from ferrule.errors import ConfigurationError
from ferrule.tools import Tool
from ferrule.utils import printable, text_of
from ferrule_ui_gradio import _markup as markup
from ferrule_ui_gradio._server import App, shown_as_toast

_TYPED_AS_JSON = ("array", "object", "any")


def launch_gradio_demo(tool: Tool, **kwargs: Any) -> gr.Blocks:
    """Serve a form with a field for each of the tool's inputs. `kwargs` are as for `GradioUI.launch`."""
    if not isinstance(tool, Tool):
        raise ConfigurationError(f"launch_gradio_demo takes a tool, not {tool!r}: make one with @tool.")

    def call(*values: Any) -> Any:
        with shown_as_toast():
            return _shown(_call(tool, dict(zip(tool.inputs, values, strict=True))), tool.output_type)

    with (app := App(tool.name)):
        title = markup.tag("h1", markup.text(tool.name))
        gr.HTML(markup.block(title, markup.prose(tool.description), kind="about"))
        with gr.Row():
            with gr.Column():
                fields = [_field(name, schema, tool.defaults.get(name)) for name, schema in tool.inputs.items()]
                run = gr.Button("Run", variant="primary")
            with gr.Column():
                result = {"image": gr.Image, "audio": gr.Audio}.get(tool.output_type, gr.Textbox)
                run.click(call, fields, result(label="Result", interactive=False), api_name=tool.name)
    app.launch(**kwargs)
    return app


def _kind(schema: dict[str, Any]) -> str:
    kinds = [schema["type"]] if isinstance(schema["type"], str) else [each for each in schema["type"] if each != "null"]
    return str(kinds[0]) if len(kinds) == 1 else "any"


def _field(name: str, schema: dict[str, Any], default: Any) -> Any:
    """`info` is read as Markdown, so the description goes in the label, which is not."""
    label = f"{name}: {schema['description']}" if schema.get("description") else name
    if schema.get("enum"):
        return gr.Dropdown(schema["enum"], value=default, label=label)
    match _kind(schema):
        case "boolean":
            return gr.Checkbox(bool(default), label=label)
        case "integer" | "number":
            return gr.Number(default, label=label)
        case "image":
            return gr.Image(type="pil", label=label)
        case "audio":
            return gr.Audio(type="filepath", label=label)
        case "string":
            return gr.Textbox(default, label=label)
    return gr.Textbox(label=label, placeholder="JSON")


def _call(tool: Tool, values: dict[str, Any]) -> Any:
    arguments = {}
    for name, value in values.items():
        is_left_out = value is None or (value == "" and name not in tool.parameters["required"])
        if not is_left_out:
            arguments[name] = value
            if _kind(tool.inputs[name]) in _TYPED_AS_JSON and isinstance(value, str):
                with suppress(ValueError, RecursionError):  # as text, it is taken or refused by its type
                    arguments[name] = json.loads(value)
    try:
        return tool(**tool.bind((), arguments))
    except Exception as error:
        raise ConfigurationError(f"{tool.name} failed: {text_of(error, 2000)}") from error


def _shown(result: Any, output_type: str) -> Any:
    if result is None:
        return None
    if output_type in ("image", "audio"):
        media = handle_agent_output_types(result, output_type)
        return media.to_string() if isinstance(media, AgentAudio) else media.to_raw()
    if isinstance(result, dict | list):
        with suppress(TypeError, ValueError):
            result = json.dumps(result, indent=2, ensure_ascii=False)
    return printable(text_of(result, sys.maxsize))
