"""`AgentImage`, apart from the other agent types because it needs Pillow."""

import io
import os
import tempfile
from typing import Any

from ferrule._util.install import install_hint
from ferrule.agent_types import AgentType
from ferrule.errors import MissingPluginError

try:
    from PIL import Image
except ImportError as error:
    raise MissingPluginError(f"Images need Pillow: {install_hint('images')}.") from error


class AgentImage(AgentType, Image.Image):
    """A PIL image, from another one, a file's path or bytes, or an array of pixels."""

    def __init__(self, value: Any) -> None:
        path = os.fspath(value) if isinstance(value, str | os.PathLike) else None
        if path is not None or isinstance(value, bytes):
            with Image.open(path or io.BytesIO(value)) as opened:
                value = opened.copy()
        elif isinstance(value, AgentImage):
            value = value.to_raw()
        elif not isinstance(value, Image.Image):
            pixels = value.__array__()
            value = Image.fromarray((pixels * 255).clip(0, 255).astype("uint8") if pixels.dtype.kind == "f" else pixels)
        vars(self).update(vars(value.copy()))
        AgentType.__init__(self, value)
        self._path = path

    def to_string(self) -> str:
        if self._path is None:
            with tempfile.NamedTemporaryFile(suffix=".png", delete=False) as file:
                self._value.save(file, format="PNG")
            self._path = file.name
        return self._path

    def __eq__(self, other: object) -> bool:
        return bool(self._value == (other.to_raw() if isinstance(other, AgentImage) else other))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._value,)
