"""Reads a reply as JSON that fits a schema."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import SchemaError, best_match

from ferrule.utils import truncate_content

MAX_SCHEMA_CHARACTERS = 20_000

# The schema may come from untrusted code, and with these keywords a check on the host could take any time.
_UNBOUNDED = re.compile(r'"(\$ref|\$dynamicRef|\$recursiveRef|patternProperties|unevaluated\w+|pattern(?=": "))": ')
_PYTHON_WORDS = {"True": True, "False": False, "None": None}


class JsonReader:
    def __init__(self, schema: dict[str, Any]) -> None:
        text = json.dumps(schema, ensure_ascii=False)
        if len(text) > MAX_SCHEMA_CHARACTERS:
            raise ValueError(f"The schema of output_type is over {MAX_SCHEMA_CHARACTERS:,} characters: ask for less.")
        if keyword := _UNBOUNDED.search(text):
            raise ValueError(f"The schema of output_type cannot use {keyword[1]}: say that in a description instead.")
        try:
            Draft202012Validator.check_schema(schema)
        except SchemaError as error:
            raise ValueError(f"output_type is not a JSON Schema: at {error.json_path}, {error.message}.") from None
        # `{"name": "string"}` is a valid schema, and any answer at all would fit it.
        if schema and not schema.keys() & {"type", "enum", "const", "anyOf", "oneOf", "allOf", "properties"}:
            raise ValueError('output_type is not a JSON Schema: write it as {"type": "object", "properties": {...}}.')
        self._validator = Draft202012Validator(schema)
        self.instruction = f"Reply with JSON alone. It must fit this JSON Schema: {text}"

    def read(self, reply: str) -> Any:
        """Raises `ValueError` with what is wrong, in words for the model."""
        problems = []
        for value in self._readings(reply.strip()):
            if (error := best_match(self._validator.iter_errors(value))) is None:
                return value
            problems.append(f"at {error.json_path}, {truncate_content(error.message, 300)}")
        raise ValueError(problems[0] if problems else "it is not JSON")

    def _readings(self, text: str) -> Iterator[Any]:
        if len(parts := text.split("```")) == 3 and not _is_json(text):
            text = parts[1].removeprefix("json").strip()
        with suppress(ValueError, RecursionError):
            yield _decode(text)
        if text in _PYTHON_WORDS:
            yield _PYTHON_WORDS[text]
        if text in _choices(self._validator.schema):  # models often leave the quotes off a label
            yield text


def _choices(schema: Any) -> list[Any]:
    options = [each for each in (schema, *schema.get("anyOf", ())) if isinstance(each, dict)]
    return [choice for option in options for choice in option.get("enum", ())]


def _is_json(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        _decode(text)
        return True
    return False


def _decode(text: str) -> Any:
    return json.loads(text, parse_float=_finite, parse_constant=_finite, strict=False)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number
