"""Small helpers for text, names and secrets, and the errors under the name that smolagents gives them."""

import keyword
import re
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from ferrule._optional import lazy_attributes
from ferrule._parse_code import END_OF_THINKING, extract_code_from_text, parse_code_blobs
from ferrule.errors import (
    AgentError,
    AgentExecutionError,
    AgentGenerationError,
    AgentMaxStepsError,
    AgentParsingError,
    AgentToolCallError,
    AgentToolExecutionError,
    ConfigurationError,
)
from ferrule.executors import BASE_BUILTIN_MODULES

__all__ = [
    "BASE_BUILTIN_MODULES",
    "AgentError",
    "AgentExecutionError",
    "AgentGenerationError",
    "AgentMaxStepsError",
    "AgentParsingError",
    "AgentToolCallError",
    "AgentToolExecutionError",
    "did_you_mean",
    "encode_image_base64",
    "extract_code_from_text",
    "first_line",
    "is_secret_name",
    "is_valid_name",
    "lazy_exports",
    "make_init_file",
    "parse_code_blobs",
    "printable",
    "require_count",
    "text_of",
    "truncate_content",
    "without_secrets",
    "without_thinking",
]
__getattr__ = lazy_attributes(__name__)

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SECRET_NAME = re.compile(r"(?i)(^|[-_])(api_?key|key|token|cookie)$|secret|passw|credential|authorization|access_key")


def truncate_content(content: str, max_length: int = 20000) -> str:
    """Keep the two ends of a long text, and say how much is missing between them."""
    if len(content) <= max_length:
        return content
    head = max_length // 2
    tail = len(content) - (max_length - head)
    return f"{content[:head]}\n[... {tail - head:,} characters truncated ...]\n{content[tail:]}"


def first_line(text: str) -> str:
    """The first line that is not blank, as a summary of the whole."""
    return text.lstrip().partition("\n")[0].rstrip()


def text_of(value: object, max_length: int = 20000, form: Callable[[Any], str] = str) -> str:
    """A value as text of limited length. One that has none, such as `10**5000`, must not end a run."""
    try:
        return truncate_content(form(value), max_length)
    except Exception as error:
        return f"<{type(value).__name__} that cannot be shown: {error}>"


def printable(text: str) -> str:
    """Text that is safe to write to a terminal: control characters are shown as escapes."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def without_thinking(text: str) -> str:
    """A reply without the thinking that opens it."""
    return END_OF_THINKING.split(text)[-1].strip()


def is_valid_name(name: object) -> bool:
    """Whether code could use this as a variable's name."""
    return isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)


def require_count(name: str, value: object, minimum: int = 1) -> int:
    """The argument `name`. Raises `ConfigurationError` unless it is a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise ConfigurationError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return value


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the nearest known name; empty if none is near."""
    from difflib import get_close_matches

    return "".join(f" Did you mean {match!r}?" for match in get_close_matches(name[:200], list(known), n=1))


def is_secret_name(name: object) -> bool:
    """Whether a parameter, header or variable with this name is likely to hold a credential."""
    return isinstance(name, str) and _SECRET_NAME.search(name) is not None


def without_secrets(value: Any) -> Any:
    """A copy of nested settings without the entries that hold credentials."""
    if isinstance(value, Mapping):
        return {key: without_secrets(item) for key, item in value.items() if not is_secret_name(key)}
    return [without_secrets(item) for item in value] if isinstance(value, list) else value


def encode_image_base64(image: Any) -> str:
    """A PIL image, or the bytes of a PNG file, as base64 PNG."""
    from base64 import b64encode
    from io import BytesIO

    if not isinstance(image, bytes):
        buffer = BytesIO()
        (image.convert("RGB") if image.mode in ("CMYK", "YCbCr", "HSV", "F") else image).save(buffer, format="PNG")
        image = buffer.getvalue()
    return b64encode(image).decode("ascii")


def make_init_file(folder: str | Path) -> None:
    """Make `folder` a Python package."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    (Path(folder) / "__init__.py").touch()


def lazy_exports(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """A package's `__getattr__` that imports each name from its (relative) module on first use."""

    def resolve(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(modules[name], package), name)

    return resolve
