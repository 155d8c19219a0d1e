"""Small parts of smolagents that other libraries and programs rely on."""

import json
from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any

from ferrule._util.values import to_jsonable

# Keys of early smolagents' prompt files, of which many copies are about. It has ignored them since.
RETIRED_PROMPTS = ("initial_facts", "update_facts_pre_messages", "update_facts_post_messages")
RENAMED = {"HfApiModel": "InferenceClientModel"}


def _is_package_available(package_name: str) -> bool:
    return find_spec(package_name) is not None


def make_image_url(base64_image: str) -> str:
    return f"data:image/png;base64,{base64_image}"


def make_json_serializable(obj: Any) -> Any:
    """JSON values. An object becomes its attributes, with its class's name as "_type"."""

    def attributes(value: Any) -> Any:
        is_plain = isinstance(value, str | int | float | list | tuple | dict) or not hasattr(value, "__dict__")
        return value if is_plain else {"_type": type(value).__name__, **vars(value)}

    return to_jsonable(obj, attributes)


def remove_content_after_stop_sequences(content: str | None, stop_sequences: Iterable[str] | None) -> str | None:
    for stop in filter(None, stop_sequences or ()):
        content = content and content.partition(stop)[0]
    return content


def parse_json_blob(json_blob: str) -> tuple[dict[str, Any], str]:
    """The first JSON object in a text, and the text before it. Raises `ValueError` if there is none."""
    before, brace, rest = json_blob.partition("{")
    if not brace:
        raise ValueError("The text has no JSON object.")
    return json.JSONDecoder(strict=False).raw_decode(brace + rest)[0], before
