"""The codec's tags for the standard library's types. Modules are imported on use, which keeps a worker small."""

from __future__ import annotations

import binascii
from collections import Counter, OrderedDict, defaultdict, deque
from importlib import import_module
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Callable

from ..wire import SerializationError

if TYPE_CHECKING:
    from . import Decoder, Encoder

_FACTORIES = {kind.__name__: kind for kind in (bool, dict, float, int, list, set, str, tuple)}
_MAX_FRACTION_BITS = 1 << 14
_MAX_EQUAL_HASHES = 64


def to_base64(data: Any, encode: Encoder) -> str:
    encode.spend(len(data) * 4 // 3)
    return binascii.b2a_base64(data, newline=False).decode("ascii")


def encode_zone(zone: Any, moment: Any = None) -> Any:
    """None, an IANA key, or a fixed offset in seconds with its name."""
    if zone is None:
        return None
    key = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if isinstance(key, str):
        return key
    offset = zone.utcoffset(moment)
    if offset is None:
        raise SerializationError(f"A time zone of type {type(zone).__name__} cannot be sent: use zoneinfo.")
    return [offset.total_seconds(), zone.tzname(moment)]


def decode_zone(payload: Any) -> Any:
    from datetime import timedelta, timezone

    if payload is None:
        return None
    if isinstance(payload, str):
        return import_module("zoneinfo").ZoneInfo(payload)
    seconds, name = payload
    unnamed = timezone(timedelta(seconds=seconds))
    return unnamed if name in (None, unnamed.tzname(None)) else timezone(timedelta(seconds=seconds), name)


def _encode_text(value: str, encode: Encoder) -> tuple[str, Any]:
    if type(value) is not str:
        return "", encode(str.__str__(value))
    return "text", to_base64(value.encode("utf-8", "surrogatepass"), encode)


def _encode_int(value: int, encode: Encoder) -> tuple[str, Any]:
    encode.spend(value.bit_length() // 4)
    return "int", hex(value)


def _pairs(value: Any, encode: Encoder) -> list[Any]:
    return [encode.each(value.keys()), encode.each(value.values())]


def _keys(trees: Any, decode: Decoder) -> list[Any]:
    """Keys that were chosen to share a hash would make a dict or a set take quadratic time."""
    keys = decode.each(trees)
    if len(keys) > _MAX_EQUAL_HASHES and max(Counter(map(hash, keys)).values()) > _MAX_EQUAL_HASHES:
        raise SerializationError(f"More than {_MAX_EQUAL_HASHES} keys of one dict or set have the same hash.")
    return keys


def _mapping(payload: Any, decode: Decoder) -> dict[Any, Any]:
    keys, values = payload
    if len(keys) != len(values):
        raise ValueError("keys and values differ in number")
    return dict(zip(_keys(keys, decode), decode.each(values)))


def _encode_defaultdict(value: Any, encode: Encoder) -> tuple[str, Any]:
    factory = next((name for name, kind in _FACTORIES.items() if kind is value.default_factory), None)
    return "defaultdict", [factory, _pairs(value, encode)]


def _encode_clock(tag: str, value: Any, moment: Any) -> tuple[str, Any]:
    return tag, [value.replace(tzinfo=None).isoformat(), encode_zone(value.tzinfo, moment), value.fold]


def _decode_clock(kind: str, payload: Any) -> Any:
    text, zone, fold = payload
    return getattr(import_module("datetime"), kind).fromisoformat(text).replace(tzinfo=decode_zone(zone), fold=fold)


def _decode_fraction(payload: Any, decode: Decoder) -> Any:
    terms = decode.each(payload)
    if max(term.bit_length() for term in terms) > _MAX_FRACTION_BITS:
        raise SerializationError(f"A fraction's terms are longer than {_MAX_FRACTION_BITS:,} bits.")
    return import_module("fractions").Fraction(*terms)


def _as_list(value: Any, encode: Encoder) -> tuple[str, Any]:
    return "", encode.each(value)


# Keyed by top-level module and class name. An empty tag means that the payload is the whole tree.
ENCODERS: dict[str, Callable[[Any, Encoder], tuple[str, Any] | None]] = {
    "builtins.str": _encode_text,
    "builtins.int": _encode_int,
    "builtins.float": lambda value, encode: ("float", float.__repr__(value)),
    "builtins.complex": lambda value, encode: ("complex", [repr(value.real), repr(value.imag)]),
    "builtins.bytes": lambda value, encode: ("bytes", to_base64(value, encode)),
    "builtins.bytearray": lambda value, encode: ("bytearray", to_base64(value, encode)),
    "builtins.list": _as_list,
    "builtins.dict_keys": _as_list,
    "builtins.dict_values": _as_list,
    "builtins.dict_items": _as_list,
    "builtins.tuple": lambda value, encode: ("tuple", encode.each(value)),
    "builtins.set": lambda value, encode: ("set", encode.each(value)),
    "builtins.frozenset": lambda value, encode: ("frozenset", encode.each(value)),
    "builtins.dict": lambda value, encode: ("dict", _pairs(value, encode)),
    "builtins.range": lambda value, encode: ("range", encode.each((value.start, value.stop, value.step))),
    "builtins.slice": lambda value, encode: ("slice", encode.each((value.start, value.stop, value.step))),
    "collections.Counter": lambda value, encode: ("counter", _pairs(value, encode)),
    "collections.OrderedDict": lambda value, encode: ("ordereddict", _pairs(value, encode)),
    "collections.defaultdict": _encode_defaultdict,
    "collections.deque": lambda value, encode: ("deque", [encode.each(value), value.maxlen]),
    "types.SimpleNamespace": lambda value, encode: ("namespace", _pairs(vars(value), encode)),
    "datetime.datetime": lambda value, encode: _encode_clock("datetime", value, value),
    "datetime.time": lambda value, encode: _encode_clock("time", value, None),
    "datetime.date": lambda value, encode: ("date", value.isoformat()),
    "datetime.timedelta": lambda value, encode: ("timedelta", [value.days, value.seconds, value.microseconds]),
    "datetime.tzinfo": lambda value, encode: ("zone", encode_zone(value)),
    "decimal.Decimal": lambda value, encode: ("decimal", str(value)),
    "fractions.Fraction": lambda value, encode: ("fraction", encode.each((value.numerator, value.denominator))),
    "uuid.UUID": lambda value, encode: ("uuid", value.hex),
    "pathlib.Path": lambda value, encode: ("path", encode.codec.path_text(value)),
    "pathlib.PurePosixPath": lambda value, encode: ("posixpath", str(value)),
    "pathlib.PureWindowsPath": lambda value, encode: ("windowspath", str(value)),
}

DECODERS: dict[str, Callable[[Any, Decoder], Any]] = {
    "text": lambda payload, decode: binascii.a2b_base64(payload).decode("utf-8", "surrogatepass"),
    "int": lambda payload, decode: int(payload, 16),
    "float": lambda payload, decode: float(payload),
    "complex": lambda payload, decode: complex(*map(float, payload)),
    "bytes": lambda payload, decode: binascii.a2b_base64(payload),
    "bytearray": lambda payload, decode: bytearray(binascii.a2b_base64(payload)),
    "tuple": lambda payload, decode: tuple(decode.each(payload)),
    "set": lambda payload, decode: set(_keys(payload, decode)),
    "frozenset": lambda payload, decode: frozenset(_keys(payload, decode)),
    "dict": _mapping,
    "range": lambda payload, decode: range(*decode.each(payload)),
    "slice": lambda payload, decode: slice(*decode.each(payload)),
    "counter": lambda payload, decode: Counter(_mapping(payload, decode)),
    "ordereddict": lambda payload, decode: OrderedDict(_mapping(payload, decode)),
    "defaultdict": lambda payload, decode: defaultdict(_FACTORIES.get(payload[0]), _mapping(payload[1], decode)),
    "deque": lambda payload, decode: deque(decode.each(payload[0]), payload[1]),
    "namespace": lambda payload, decode: SimpleNamespace(**_mapping(payload, decode)),
    "datetime": lambda payload, decode: _decode_clock("datetime", payload),
    "time": lambda payload, decode: _decode_clock("time", payload),
    "date": lambda payload, decode: import_module("datetime").date.fromisoformat(payload),
    "timedelta": lambda payload, decode: import_module("datetime").timedelta(*payload),
    "zone": lambda payload, decode: decode_zone(payload),
    "decimal": lambda payload, decode: import_module("decimal").Decimal(str(payload)),
    "fraction": _decode_fraction,
    "uuid": lambda payload, decode: import_module("uuid").UUID(payload),
    "path": lambda payload, decode: import_module("pathlib").Path(payload),
    "posixpath": lambda payload, decode: import_module("pathlib").PurePosixPath(payload),
    "windowspath": lambda payload, decode: import_module("pathlib").PureWindowsPath(payload),
}
