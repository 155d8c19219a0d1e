"""A record's data as text, and the digest of a value. Both are part of the format, so neither may change."""

import binascii
import hashlib
import json
import re
import sys
import zlib
from collections.abc import Hashable, Sized
from contextlib import suppress
from typing import Any

from ferrule.stores import Unstored
from ferrule.utils import truncate_content
from ferrule_sandbox import Codec, Placeholder, SafeSerializer, SerializationError, dump_json, load_json

MAX_RECORD_BYTES = 64 << 20
_MAX_SALVAGED_ENTRIES = 1000
_MAX_SHOWN_LENGTH = 50_000
_REPLAYED_KINDS = ("task", "result")

# Each sandbox has its own, and a repeated call that names a file there is still the same call.
# Stored digests depend on this very pattern, so it is not shared with the sandbox's, which may change.
_SCRATCH_DIRECTORY = re.compile(r"/ferrule-\w{1,40}/scratch")
_sorted_json = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


class _StoreCodec(Codec):
    """With `replayed`, what code only ever had a handle on must come back as a handle, a pydantic model too."""

    def __init__(self, replayed: bool = True) -> None:
        super().__init__()
        self._replayed = replayed
        self.may_have_unhashable_key = False

    def encode_other(self, value: Any) -> tuple[str, Any]:
        pydantic = sys.modules.get("pydantic")
        is_model = pydantic and isinstance(value, pydantic.BaseModel)
        if is_model and not self._replayed:
            self.may_have_unhashable_key |= isinstance(value, Hashable)
            return "", self.encode(value.model_dump())
        lent: Placeholder = SafeSerializer.loads(SafeSerializer.dumps(value, placeholders=True))
        text = truncate_content(str(value), _MAX_SHOWN_LENGTH) if is_model else ""  # any other `repr` may hold a key
        return "", self.encode(Unstored(lent.type_name, tuple(lent.methods), text))


def encode(kind: str, data: dict[str, Any]) -> str:
    """ASCII JSON. Raises `SerializationError` only if the record is too large even without its large values."""
    codec = _StoreCodec(replayed=kind in _REPLAYED_KINDS)
    text = _text(codec, data)
    if text and codec.may_have_unhashable_key and not _is_readable(text):  # a model in a set cannot become a dict
        text = _text(codec := _StoreCodec(), data)
    if text:
        return text
    kept, _ = _salvaged(codec, data, MAX_RECORD_BYTES, levels=2)
    return dump_json(codec.encode(kept))


def decode(text: str) -> Any:
    return Codec([Unstored]).decode(load_json(text))


def digest(value: Any) -> str:
    text = _SCRATCH_DIRECTORY.sub("/scratch", _sorted_json(_canonical(_tree(value, levels=2))))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _is_readable(text: str) -> bool:
    with suppress(SerializationError):
        decode(text)
        return True
    return False


def _text(codec: Codec, value: Any) -> str | None:
    try:
        return dump_json(codec.encode(value))
    except Exception:  # a cycle, a limit, or a property of the value's own that raises
        return None


def _salvaged(codec: Codec, value: Any, room: int, levels: int) -> tuple[Any, int]:
    """What can be kept of a value, and its size. A part gets half of the room that is left, so the rest still fit."""
    if (text := _text(codec, value)) and len(text) <= room // 2:
        return value, len(text)
    if not (levels and _is_small(value, dict)):
        return Unstored(type(value).__name__), 0
    kept, used = {}, 0
    for name, part in value.items():
        kept[name], size = _salvaged(codec, part, room - used, levels - 1)
        used += size
    return kept, used


def _tree(value: Any, levels: int) -> Any:
    """One argument that cannot be encoded must not hide a change in the others."""
    try:
        return _StoreCodec().encode(value)
    except Exception:
        with suppress(Exception):  # its arrays may be all that is too large
            return _StoreCodec().fingerprint(value)
        if levels and _is_small(value, dict):
            return {str(name): _tree(part, levels - 1) for name, part in value.items()}
        if levels and _is_small(value, list):
            return [_tree(part, levels - 1) for part in value]
        return _StoreCodec().encode(Unstored(type(value).__name__))


def _is_small(value: Any, kind: type[Sized]) -> bool:
    return isinstance(value, kind) and len(value) <= _MAX_SALVAGED_ENTRIES


def _canonical(tree: Any) -> Any:
    """The codec's tree, without what depends on hash order, insertion order, a class's methods or the build of zlib."""
    if type(tree) is list:
        return list(map(_canonical, tree))
    if type(tree) is not dict:
        return tree
    tree = {name: _canonical(part) for name, part in tree.items()}
    match tree:
        case {"$": "dataclass", "v": ["ferrule.stores:Unstored", _, _, [type_name, *_]]}:
            return {"$": "unstored", "v": type_name}
        case {"$": "set" | "frozenset", "v": members}:
            return {"$": "set", "v": sorted(members, key=_sorted_json)}
        case {"$": "dict" | "counter" | "namespace", "v": [keys, values]}:
            return _sorted_pairs(keys, values)
        case {"$": "defaultdict", "v": [_, [keys, values]]}:
            return _sorted_pairs(keys, values)
        case {"$": "image", "v": [mode, size, pixels, *rest]}:
            raw = zlib.decompress(binascii.a2b_base64(pixels))
            return {"$": "image", "v": [mode, size, hashlib.sha256(raw).hexdigest(), *rest]}
    return tree


def _sorted_pairs(keys: list[Any], values: list[Any]) -> dict[str, Any]:
    return {"$": "dict", "v": sorted(zip(keys, values, strict=True), key=lambda pair: _sorted_json(pair[0]))}
