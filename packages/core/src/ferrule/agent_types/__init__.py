"""Results that act as the plain value, know how to become text, and show themselves in a notebook."""

import os
import sys
from typing import Any

from ferrule._util.values import is_image

__all__ = [
    "AgentAudio",
    "AgentText",
    "AgentType",
    "handle_agent_input_types",
    "handle_agent_output_types",
    "is_image",
]


def __getattr__(name: str) -> Any:
    if name == "AgentImage":  # a subclass of PIL's Image, so it can exist only once Pillow is imported
        from ferrule.agent_types._image import AgentImage

        return AgentImage
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class AgentType:
    def __init__(self, value: Any) -> None:
        self._value = value

    def to_raw(self) -> Any:
        """The plain value."""
        return self._value

    def to_string(self) -> str:
        """The text, or the path of a file that holds the value."""
        return str(self._value)

    def __str__(self) -> str:
        return self.to_string()


class AgentText(AgentType, str):
    pass


class AgentAudio(AgentType):
    """A sound, from a file's path, its bytes, samples between -1 and 1, or `(samplerate, samples)`.

    WAV is read and written with the standard library, so that a sound needs no extra.
    """

    samplerate: int

    def __init__(self, value: Any, samplerate: int = 16000) -> None:
        if isinstance(value, AgentAudio):
            samplerate, value = value.samplerate, value._value
        elif isinstance(value, tuple):
            samplerate, value = value
        super().__init__(value)
        self.samplerate = samplerate
        self._path = os.fspath(value) if isinstance(value, str | os.PathLike) else None

    def to_raw(self) -> Any:
        """The samples. Reading a file needs numpy, and the file must be 16-bit WAV."""
        if not isinstance(self._value, str | os.PathLike | bytes):
            return self._value
        import wave

        import numpy

        with wave.open(self.to_string()) as file:
            if file.getsampwidth() != 2:
                raise ValueError(f"{self._path} is not 16-bit WAV: convert it, or pass its samples.")
            self.samplerate = file.getframerate()
            samples = numpy.frombuffer(file.readframes(file.getnframes()), "<i2").astype("float32") / 32768
            return samples.reshape(-1, file.getnchannels()) if file.getnchannels() > 1 else samples

    def to_string(self) -> str:
        if self._path is None:
            import tempfile

            with tempfile.NamedTemporaryFile(suffix=".wav", delete=False) as file:
                file.write(self._value if isinstance(self._value, bytes) else self._as_wav())
            self._path = file.name
        return self._path

    def _as_wav(self) -> bytes:
        import io
        import struct
        import wave

        rows = self._value.tolist() if hasattr(self._value, "tolist") else list(self._value)
        channels = len(rows[0]) if rows and isinstance(rows[0], list) else 0
        samples = [sample for row in rows for sample in row] if channels else rows
        scale = 32767 if any(isinstance(sample, float) for sample in samples) else 1
        levels = (max(-32768, min(32767, round(sample * scale))) for sample in samples)
        buffer = io.BytesIO()
        with wave.open(buffer, "wb") as file:
            file.setparams((channels or 1, 2, self.samplerate, 0, "NONE", ""))
            file.writeframes(struct.pack(f"<{len(samples)}h", *levels))
        return buffer.getvalue()

    def _ipython_display_(self) -> None:
        display = sys.modules["IPython.display"]
        display.display(display.Audio(self.to_string()))


def handle_agent_input_types(*args: Any, **kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments with each `AgentType` replaced by its plain value."""

    def plain(value: Any) -> Any:
        return value.to_raw() if isinstance(value, AgentType) else value

    return tuple(map(plain, args)), {name: plain(value) for name, value in kwargs.items()}


def handle_agent_output_types(output: Any, output_type: str | None = None) -> Any:
    """Wrap text, an image or a sound in its `AgentType`; return anything else as it is."""
    if output is None or isinstance(output, AgentType):
        return output
    if output_type == "image" or is_image(output):
        return __getattr__("AgentImage")(output)
    if output_type == "audio":
        return AgentAudio(output)
    return AgentText(output) if isinstance(output, str) else output
