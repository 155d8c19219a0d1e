"""Functions of `smolagents.utils` that other libraries import."""

import json
from importlib.util import find_spec
from typing import Any

from ferrule._util.values import to_jsonable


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


def parse_json_blob(json_blob: str) -> tuple[dict[str, Any], str]:
    """The first JSON object in a text, and the text before it. Raises `ValueError` if there is none."""
    before, brace, rest = json_blob.partition("{")
    if not brace:
        raise ValueError("The text has no JSON object.")
    return json.JSONDecoder(strict=False).raw_decode(brace + rest)[0], before
