"""The helpers that every package shares."""

import datetime
import enum
from dataclasses import dataclass

import numpy
import pytest
import yaml
from pydantic import BaseModel

from ferrule.tools import inline_references
from ferrule.utils import redact, to_jsonable
from ferrule.yaml_files import load_yaml

TAIL = "A1b2C3d4E5f6G7h8"


@pytest.mark.parametrize(
    ("text", "left"),
    [
        *((f"key {start}{TAIL}.", "key [hidden].") for start in ("sk-", "sk-ant-", "hf_", "ghp_", "xoxb-", "AIza")),
        *((f"({start}{TAIL.upper()})", "([hidden])") for start in ("AKIA", "ASIA")),
        (f"Authorization: Bearer {TAIL}", "Authorization: Bearer [hidden]"),
        ("at postgresql://me:p@ss:word@host/db", "at postgresql://me:[hidden]@host/db"),
        ("a -----BEGIN RSA PRIVATE KEY-----\nMIIB+\n-----END RSA PRIVATE KEY----- b", "a [hidden] b"),
        ("hunter2, or hunter22", "[hidden], or [hidden]"),
    ],
)
def test_a_credential_is_hidden(text, left):
    assert redact(text, ["hunter2", " hunter22\n", None]) == left


@pytest.mark.parametrize(
    "text",
    [
        "hf_hub_download_file(risk-assessment-2024-final)",
        "ASIA_PACIFIC_REGION_1 has none",
        "Bearer authentication failed",
        "http://localhost:8080/a@b and postgresql://{user}:{password}@host",
        "http://localhost:8080?mail=a@example.com",
    ],
)
def test_other_text_is_left(text):
    assert redact(text, ["none", "a"]) == text


def test_values_as_json():
    @dataclass
    class Point:
        x: object

    class Row(BaseModel):
        day: datetime.date

    colour = enum.Enum("Colour", {"RED": "red"})
    values = [
        Point({2, 1}),
        Row(day="2026-01-02"),
        colour.RED,
        numpy.array([1.5, numpy.nan]),
        {(1,): b"x"},
        1 << 20_000,
    ]
    assert to_jsonable(values)[:-1] == [{"x": [1, 2]}, {"day": "2026-01-02"}, "red", [1.5, None], {"(1,)": "b'x'"}]
    assert int(to_jsonable(values)[-1], 16) == 1 << 20_000


def test_a_cycle_is_cut_and_a_shared_part_is_not():
    cycle, shared = [], [1]
    cycle += [cycle, cycle, shared, shared]
    assert to_jsonable(cycle) == ["...", "...", [1], [1]]


def test_a_property_or_a_default_is_not_taken_for_a_reference():
    properties = {"$ref": {"default": {"$ref": "x"}}, "definitions": {"$ref": "#/$defs/Text"}}
    inlined = inline_references({"properties": properties, "$defs": {"Text": {"type": "string"}}})
    assert inlined == {"properties": {"$ref": {"default": {"$ref": "x"}}, "definitions": {"type": "string"}}}


def test_yaml_is_typed_or_text_and_its_aliases_are_bounded():
    content = b"a: &a [no, 1]\nb: *a"
    assert (load_yaml(content)["b"], load_yaml(content, typed=False)["b"]) == ([False, 1], ["no", "1"])
    bomb = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 25))
    with pytest.raises(yaml.YAMLError, match="20,000 values"):
        load_yaml(bomb.encode())
