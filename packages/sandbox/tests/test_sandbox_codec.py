import collections
import contextlib
import dataclasses
import datetime
import enum
import json
import math
import pathlib
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule_sandbox import Placeholder, SafeSerializer, SerializationError
from ferrule_sandbox.guest import codec

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=80, suppress_health_check=["too_slow"])

ZONES = st.sampled_from([None, datetime.UTC, datetime.timezone(datetime.timedelta(hours=-3.5), "NST")])
KEYS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(min_value=10**30),
    st.floats(allow_nan=False),
    st.complex_numbers(allow_nan=False),
    st.text(st.characters(exclude_categories=())),
    st.sampled_from(["$", "v", "\ud83d\ude00"]),
    st.binary(),
    st.datetimes(timezones=ZONES),
    st.dates(),
    st.times(timezones=ZONES),
    st.timedeltas(),
    st.decimals(allow_nan=False),
    st.fractions(),
    st.uuids(),
    st.builds(range, st.integers(0, 9), st.integers(0, 9)),
    st.builds(pathlib.PurePosixPath, st.text("ab/. ")),
)
VALUES = st.recursive(
    KEYS | st.sets(KEYS, max_size=3) | st.frozensets(KEYS, max_size=3),
    lambda inner: st.one_of(
        st.lists(inner),
        st.lists(inner).map(tuple),
        st.lists(inner).map(collections.deque),
        st.dictionaries(KEYS, inner),
        st.dictionaries(KEYS, inner).map(collections.OrderedDict),
    ),
    max_leaves=8,
)
STANDARD_TAGS = [*codec.standard.DECODERS, "dataclass", "enum", "namedtuple", "handle", "placeholder"]
TREES = st.recursive(
    st.none() | st.integers(-9, 9) | st.text("a1:/", max_size=3),
    lambda inner: (
        st.lists(inner, max_size=4) | st.fixed_dictionaries({"$": st.sampled_from(STANDARD_TAGS), "v": inner})
    ),
    max_leaves=8,
)


def round_trip(value, **options):
    text = SafeSerializer.dumps(value)
    assert text.isascii()
    assert "\n" not in text
    return SafeSerializer.loads(text, **options)


def typed(value):
    if isinstance(value, dict):
        return type(value), [(typed(key), typed(item)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), set(map(typed, value))
    if isinstance(value, list | tuple | collections.deque):
        return type(value), list(map(typed, value))
    return type(value), repr(value)


@seeded
@given(VALUES)
def test_a_value_comes_back_with_its_types(value):
    assert typed(round_trip(value)) == typed(value)


@seeded
@given(TREES)
def test_any_data_gives_a_value_that_can_be_sent_on_or_a_clear_error(tree):
    with contextlib.suppress(SerializationError):
        value = SafeSerializer.loads(json.dumps(tree))
        assert type(round_trip(value)) is type(value)


def test_special_numbers():
    nan, zero, big = round_trip([math.nan, -0.0, 7**9999])
    assert (math.isnan(nan), math.copysign(1, zero), big) == (True, -1, 7**9999)


@dataclasses.dataclass(frozen=True)
class Order:
    number: int
    lines: tuple


class Colour(enum.IntEnum):
    RED = 1


Pair = collections.namedtuple("Pair", "left right")


def test_records_come_back_as_their_class_or_as_look_alikes():
    value = Order(1, (Pair(Colour.RED, None),))
    assert round_trip(value, classes=[Order, Colour, Pair]) == value
    copy = round_trip(value)
    assert (type(copy) is Order, repr(copy)) == (False, repr(value))


def test_loading_imports_and_runs_nothing_that_the_data_names():
    assert SafeSerializer.loads('{"$":"dataclass","v":["this:A",[],false,[]]}').__module__ == "this"
    assert "this" not in sys.modules
    with pytest.raises(SerializationError, match="plain identifier"):
        SafeSerializer.loads('{"$":"dataclass","v":["m:A",["a=print()"],false,[1]]}')
    with pytest.raises(SerializationError, match="never uses pickle"):
        SafeSerializer.loads("1", allow_pickle=True)


def test_what_cannot_be_sent_is_named():
    with pytest.raises(SerializationError, match="type generator"):
        SafeSerializer.dumps(n for n in [1])
    assert SafeSerializer.loads(SafeSerializer.dumps([iter([])], placeholders=True))[0].type_name == "list_iterator"
    assert round_trip(Placeholder("Client", methods=["get"])) == Placeholder("Client", methods=["get"])


def test_limits_are_refused_with_their_reason():
    cycle = []
    cycle.append(cycle)
    for value, told in (
        (cycle, "contains itself"),
        ([["x" * 10**6] * 10] * 10, "too large"),
        ([0] * 5_000_001, "items"),
    ):
        with pytest.raises(SerializationError, match=told):
            SafeSerializer.dumps(value)
    colliding = [{"$": "int", "v": hex(n * sys.hash_info.modulus)} for n in range(100)]
    for text, told in (("[" * 200 + "]" * 200, "nested"), (json.dumps({"$": "set", "v": colliding}), "same hash")):
        with pytest.raises(SerializationError, match=told):
            SafeSerializer.loads(text)


@pytest.mark.needs("numpy, pandas and Pillow")
def test_library_values():
    import numpy as np
    import pandas as pd
    from PIL import Image

    for array in (np.arange(6.0).reshape(2, 3).T, np.array(["é", ""]), np.array([(1, 2.0)], "i2,f4"), np.zeros((0, 2))):
        np.testing.assert_array_equal(round_trip(array), array, strict=True)
    assert typed(round_trip([np.float32(1.5), np.bool_(True)])) == typed([np.float32(1.5), np.bool_(True)])
    frame = pd.DataFrame(
        {
            "text": ["a", None],
            "count": pd.array([1, None], "Int64"),
            "kind": pd.Categorical(["x", "y"], ordered=True),
            "month": pd.period_range("2024-01", periods=2, freq="M"),
            "bin": pd.cut([1, 2], 2),
            "anything": [{1: (2,)}, b"raw"],
        },
        index=pd.MultiIndex.from_tuples([("a", 1), ("a", 2)], names=["letter", None]),
    )
    pd.testing.assert_frame_equal(round_trip(frame), frame)
    series = pd.Series([1.0, math.nan], pd.date_range("2024-03-31", periods=2, tz="Europe/Oslo"), name=("a", 1))
    pd.testing.assert_series_equal(round_trip(series), series)
    for mode in ("RGBA", "P", "1"):
        image = Image.linear_gradient("L").convert(mode)
        assert round_trip(image).convert("RGBA").tobytes() == image.convert("RGBA").tobytes()
