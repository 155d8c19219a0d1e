"""Steps and answers as chat messages."""

import io
import mimetypes
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from pprint import pformat
from typing import Any

import gradio as gr
from gradio.components.chatbot import FileDataDict
from PIL import Image, ImageOps

from ferrule.agent_types import AgentAudio, is_image
from ferrule.approvals import ActionRequest
from ferrule.events import Event, ToolCall
from ferrule.memory import ActionStep, PlanningStep
from ferrule.utils import text_of, without_thinking
from ferrule_cli import thought_of
from ferrule_ui_gradio import _markup as markup
from ferrule_ui_gradio._markup import Html, tag, text

MAX_ROWS = MAX_COLUMNS = 50
MAX_PICTURES = 12
MAX_PIXELS = 50_000_000
IMAGE_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP")


@dataclass(frozen=True)
class File:
    name: str
    content: bytes


def message(*parts: Html, kind: str) -> gr.ChatMessage:
    return gr.ChatMessage(markup.block(*parts, kind=kind), "user" if kind == "task" else "assistant")


def task_message(task: str, files: Iterable[str]) -> gr.ChatMessage:
    attached = (tag("span", text(name), kind="file") for name in files)
    return message(tag("div", text(task), kind="said"), *attached, kind="task")


def note(words: str, kind: str = "note") -> gr.ChatMessage:
    return message(text(text_of(words, markup.MAX_TEXT)), kind=kind)


def plan_message(step: PlanningStep) -> gr.ChatMessage:
    return message(_heading(step, "Plan", _costs(step)), markup.prose(step.plan), kind="step")


def step_message(step: ActionStep, with_thought: bool = True, can_fork: bool = False) -> gr.ChatMessage:
    controls = [markup.button("Fork from here", key_of(step), "fork")] if can_fork and not step.path else []
    parts = [_heading(step, f"Step {step.step_number}", _costs(step), *controls)]
    if with_thought and (thought := _thought(step.model_output or "", bool(step.tool_calls))):
        parts.append(markup.prose(thought))
    parts += [_action(call) for call in step.tool_calls or () if call.name != "final_answer"]
    if step.observations and not (step.is_final_answer and step.code_action is None):
        parts.append(markup.verbatim(step.observations))
    if step.error:
        parts.append(markup.verbatim(str(step.error), "error"))
    return message(*parts, kind="step")


def key_of(step: ActionStep) -> str:
    """Names a step both as an event and in the store. Its number would not: each task starts at 1."""
    return repr(step.timing.start_time)


def step_in_progress(origin: Event, reply: str, calls: list[ToolCall], prints: str) -> gr.ChatMessage:
    if not calls:
        return message(_heading(origin, "Thinking"), markup.verbatim(reply, "draft"), kind="step fr-live")
    thought = markup.prose(_thought(reply, True))
    printed = [markup.verbatim(prints)] if prints else []
    return message(_heading(origin, "In progress"), thought, *map(_action, calls), *printed, kind="step fr-live")


def picture_message(image: Image.Image) -> gr.ChatMessage:
    return message(markup.picture(image), kind="figure")


def answer_messages(answer: Any) -> Iterator[gr.ChatMessage]:
    if isinstance(answer, AgentAudio):
        sound = Path(answer.to_string())
        yield download(File(sound.name, sound.read_bytes()))
        return
    images = pictures_in(answer)
    if len(images) != len(_items(answer)) or not images:
        written = _as_text(answer)
        if _is_table(answer):
            body, is_whole = _table(answer), answer.shape[0] <= MAX_ROWS and answer.shape[1] <= MAX_COLUMNS
        else:
            body = markup.prose(written) if isinstance(answer, str) else markup.verbatim(written, "value")
            is_whole = len(written) <= markup.MAX_TEXT
        yield message(body, kind="answer")
        if not is_whole:
            name = "answer.csv" if _is_table(answer) else "answer.txt"
            yield download(File(name, written.encode(errors="backslashreplace")))
    yield from map(picture_message, images)


def download(file: File) -> gr.ChatMessage:
    """Gradio serves it at an address that holds a hash of the content, so only its owner can name it."""
    name = re.sub(r"[^\w. -]", "_", file.name).lstrip(".")[-80:] or "file"
    path = Path(tempfile.mkdtemp(dir=_downloads().name), name)
    path.write_bytes(file.content)
    if (mimetypes.guess_type(name)[0] or "").startswith("image/"):  # Gradio would draw it, in place of a link
        return gr.ChatMessage(gr.FileData(path=str(path), mime_type="application/octet-stream"))
    return gr.ChatMessage(FileDataDict(path=str(path), meta={"_type": "gradio.FileData"}))


def pictures_in(value: Any) -> list[Image.Image]:
    """The value if it is an image or a figure, or those that it holds."""
    found = [item for item in _items(value) if is_image(item) or _is_figure(item)][:MAX_PICTURES]
    return [item if is_image(item) else _drawn(item) for item in found]


def read_picture(content: bytes) -> Image.Image | None:
    try:
        image = Image.open(io.BytesIO(content), formats=IMAGE_FORMATS)
        return ImageOps.exif_transpose(image) if image.width * image.height <= MAX_PIXELS else None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None


@cache
def _downloads() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="ferrule-ui-")


def _heading(origin: Event, title: str, details: str = "", *controls: Html) -> Html:
    name = tag("strong", text(" / ".join([*origin.path, title])))
    return tag("div", name, text(" "), tag("small", text(details)), *controls, kind="heading")


def _costs(step: ActionStep | PlanningStep) -> str:
    usage, seconds = step.token_usage, step.timing.duration
    parts = [
        "" if seconds is None else f"{seconds:.1f} s",
        f"{usage.total_tokens:,} tokens" if usage and usage.total_tokens else "",
        f"${usage.cost:.4f}" if usage and usage.cost else "",
    ]
    return " · ".join(filter(None, parts))


def _thought(reply: str, has_action: bool) -> str:
    reply = without_thinking(reply)
    return thought_of(reply) if has_action else reply.strip().removeprefix("Thought:")


def _action(call: ToolCall) -> Html:
    if isinstance(call.arguments, dict):
        return markup.python(str(ActionRequest(call.name, call.arguments)))
    is_code = call.name == "python_interpreter"
    return markup.python(str(call.arguments) if is_code else f"{call.name}({text_of(call.arguments, form=repr)})")


def _items(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else [value]


def _is_figure(value: Any) -> bool:
    return "matplotlib.figure" in sys.modules and isinstance(value, sys.modules["matplotlib.figure"].Figure)


def _drawn(figure: Any) -> Image.Image:
    figure.savefig(png := io.BytesIO(), format="png")
    return Image.open(png)


def _is_table(value: Any) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def _table(frame: Any) -> Html:
    corner = frame.iloc[:MAX_ROWS, :MAX_COLUMNS]
    rows = ([text_of(cell, 500) for cell in row] for row in corner.itertuples(name=None))
    return markup.table([str(corner.index.name or ""), *map(str, corner.columns)], rows)


def _as_text(answer: Any) -> str:
    if _is_table(answer):
        return str(answer.to_csv())
    return text_of(answer, sys.maxsize, pformat if isinstance(answer, dict | list | tuple) else str)
