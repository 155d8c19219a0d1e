"""Keeps values exact through a store, which by itself gives look-alikes for dataclasses and dicts for models."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from typing import Any, get_args, get_origin, get_type_hints

from ferrule.errors import StoreError
from ferrule.stores import Unstored
from ferrule.utils import imported_class
from ferrule_teams._graph.commands import Overwrite
from ferrule_teams._graph.values import ATOMS, MAPPINGS, attributes_of, is_model, is_record, rebuilt, record_from

_BUILT_IN = (str, bytes, int, float, list, tuple, set, frozenset, dict)
_KEPT_BY_STORES = ("builtins", "collections", "numpy")


@dataclass(frozen=True)
class Packed:
    """An instance of the class `name`. This module's name and those of its classes are part of the stored format.

    Attributes:
        is_global: The name led to the class when it was packed. Code in a sandbox can give its classes any name, and
            must not get one of the host's that way.
    """

    name: str
    parts: Any
    is_global: bool = False


class Live:
    """Holds a value that a store would turn into its base class, so that the store leaves it out instead."""

    def __init__(self, value: Any) -> None:
        self._value = value


class Packer:
    """Knows the classes that some annotations name, those that it has packed, and those of imported modules."""

    def __init__(self, annotations: Iterable[Any]) -> None:
        self._declared: dict[str, Any] = {}
        self._seen: dict[str, Any] = {}
        for annotation in (Overwrite, *annotations):
            self._learn(annotation)

    def pack(self, value: Any) -> Any:
        if (kind := type(value)) in ATOMS:
            return value
        if kind in (set, frozenset, *MAPPINGS) and not ATOMS.issuperset(map(type, value)):
            return self._packed(kind, self.pack(_without_keys(value)))  # a packed key might have no hash
        if kind in (dict, list, tuple):
            return rebuilt(value, self.pack)
        if isinstance(value, Enum):
            return self._packed(kind, self.pack(value.value))
        if is_record(kind):
            return self._packed(kind, self.pack(attributes_of(value)))
        if isinstance(value, _BUILT_IN) and kind.__module__ not in _KEPT_BY_STORES:
            return self._packed(kind, Live(value))
        return rebuilt(value, self.pack)

    def unpack(self, value: Any) -> Any:
        """A copy of what was packed, with `Unstored` for what is lost. It also takes values that were not packed."""
        if (kind := type(value)) in ATOMS:
            return value
        if kind in (dict, list):
            return rebuilt(value, self.unpack)
        if (name := _name_of(kind)) == _name_of(Packed):
            return self._instance(value)
        if self._declared.get(name, kind) is not kind:  # a look-alike, from a record that is not the graph's
            return self._instance(self.pack(value))
        return rebuilt(value, self.unpack)

    def _packed(self, kind: type, parts: Any) -> Packed:
        self._seen[name := _name_of(kind)] = kind
        return Packed(name, parts, imported_class(name) is kind)

    def _instance(self, packed: Packed) -> Any:
        if isinstance(packed.parts, Live):
            return packed.parts._value
        kind = self._declared.get(packed.name) or (imported_class if packed.is_global else self._seen.get)(packed.name)
        parts = self.unpack(packed.parts)
        if kind and not isinstance(parts, Unstored):
            if kind in (set, frozenset, *MAPPINGS):
                return _with_keys(*parts)
            if is_record(kind) and _fits(kind, parts):
                return record_from(kind, parts)
            if issubclass(kind, Enum):
                with suppress(ValueError):
                    return kind(parts)
        return Unstored(packed.name.partition(":")[2])

    def _learn(self, annotation: Any) -> None:
        kind = get_origin(annotation) or annotation
        inner = [type(each) if isinstance(each, Enum) else each for each in get_args(annotation)]
        if isinstance(kind, type) and _name_of(kind) not in self._declared:
            self._declared[_name_of(kind)] = kind
            with suppress(NameError):  # its fields' classes may still be found in their modules
                inner += [*annotations_of(kind).values()]
        for each in inner:
            self._learn(each)


def annotations_of(kind: Any) -> dict[str, Any]:
    if is_model(kind):
        return {name: field.rebuild_annotation() for name, field in kind.model_fields.items()}
    return get_type_hints(kind, include_extras=True) if is_record(kind) or issubclass(kind, dict) else {}


def require_whole(value: Any, subject: str) -> Any:
    """The value. Raises `StoreError` if a part of it is only a placeholder."""

    def check(part: Any) -> Any:
        if isinstance(part, Unstored):
            raise StoreError(
                f"{subject} held a {part.type_name}, which the store cannot give back. If that is a dataclass, an enum "
                "or a model, name it in the state's annotations, with the fields that it had. Otherwise keep it out of "
                "the state: pass it in additional_args, and start a new run."
            )
        if type(part) in MAPPINGS:
            rebuilt(list(part), check)
        rebuilt(part, check)
        return part

    return check(value)


def _without_keys(container: Any) -> list[Any]:
    if not isinstance(container, dict):
        return [type(container)(), list(container)]
    empty = container.copy()
    empty.clear()
    return [empty, list(container.items())]


def _with_keys(empty: Any, items: list[Any]) -> Any:
    if not isinstance(empty, dict):
        return empty.union(items)
    empty.update(dict(items))
    return empty


def _fits(kind: Any, attributes: dict[str, Any]) -> bool:
    """Whether the class still has the fields that were stored."""
    if is_model(kind):
        return bool(kind.model_fields.keys() <= attributes.get("__dict__", {}).keys())
    if is_dataclass(kind):
        return all(each.name in attributes for each in fields(kind) if each.init)
    return list(getattr(kind, "_fields", attributes)) == list(attributes)


def _name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"
