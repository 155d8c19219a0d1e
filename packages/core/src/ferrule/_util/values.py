"""Any value in a form that JSON can hold."""

import dataclasses
import math
import sys
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any

from ferrule._util.text import text_of

MAX_DEPTH = 30


def to_jsonable(value: Any, convert: Callable[[Any], Any] = lambda value: value) -> Any:
    """The value as strict JSON holds it: NaN is None, an unknown object is its text, and a cycle ends in "...".

    `convert` is given each value first, and returns it or what is to stand for it. This is not pydantic's function of
    the same job, because the core cannot afford that library and stored digests depend on these exact forms.
    """

    def walk(value: Any, parents: tuple[int, ...]) -> Any:
        inside = (*parents, id(value))
        match value := convert(value):
            case Enum():
                return walk(value.value, parents)
            case None | bool():
                return value
            case int():  # Python refuses to write a very long one in decimal
                return int(value) if value.bit_length() < 14_000 else hex(value)
            case float():
                return float(value) if math.isfinite(value) else None
            case str():
                return str.__str__(value)
            case _ if len(parents) >= MAX_DEPTH or inside[-1] in parents:
                return "..."
            case Mapping():
                return {str(key): walk(item, inside) for key, item in value.items()}
            case list() | tuple():
                return [walk(item, inside) for item in value]
            case set() | frozenset():
                return sorted((walk(item, inside) for item in value), key=str)
            case _ if dataclasses.is_dataclass(type(value)):
                return {each.name: walk(getattr(value, each.name), inside) for each in dataclasses.fields(value)}
        for method in ("isoformat", "model_dump", "tolist"):  # dates, pydantic, NumPy
            if hasattr(type(value), method):
                return walk(getattr(value, method)(), inside)
        return text_of(value, sys.maxsize)

    return walk(value, ())


def is_image(value: object) -> bool:
    """Whether this is a PIL image, without importing Pillow."""
    return "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image)


def encode_image_base64(image: Any) -> str:
    """A PIL image, or the bytes of a PNG file, as base64 PNG."""
    from base64 import b64encode
    from io import BytesIO

    if not isinstance(image, bytes):
        buffer = BytesIO()
        (image.convert("RGB") if image.mode in ("CMYK", "YCbCr", "HSV", "F") else image).save(buffer, format="PNG")
        image = buffer.getvalue()
    return b64encode(image).decode("ascii")
