"""cloudpickle, adjusted so that what comes back acts as the original did, or else is refused."""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Collection
from functools import cache, cached_property
from importlib import import_module
from types import CellType, CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from ..interpreter.proxies import Handle
from .clients import is_part_of_a_client, reduce_part
from .databases import reduce_database
from .fidelity import Fidelity
from .resources import reduce_resource

if TYPE_CHECKING:
    from . import Checkpoints

FAILURES = (Exception, SystemExit)  # an object's own `__reduce__` may raise anything

_FUNCTION_STATE = ("__defaults__", "__kwdefaults__", "__dict__", "__doc__", "__module__", "__name__", "__qualname__")
_NAN = b"G\x7f\xf8"  # how one begins in a pickle
_loading: list[Checkpoints] = []


class Global:
    """Comes back as that attribute of that module, and not as a copy of it."""

    def __init__(self, module: str, attribute: str) -> None:
        self._module, self._attribute = module, attribute

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (sys.modules[self._module], self._attribute)


def dump(owner: Checkpoints, value: Any, limit: int, forbidden: Collection[int] = ()) -> list[Any]:
    """The pickle, then the buffers of its arrays, which are not copied."""
    parts = _dump(_CarefulPickler if forbidden else _Pickler, owner, value, forbidden)
    if not forbidden and (owner.masks.apply_to(parts[0]) or _NAN in parts[0]):
        del parts  # its buffers would count as holders of their arrays
        parts = _dump(_CarefulPickler, owner, value, ())
    if any(map(owner.masks.has_secret, parts)):
        raise pickle.PicklingError("It holds a value from env.")
    if sum(map(len, parts)) > limit:
        raise pickle.PicklingError(f"The variables take over {limit >> 20:,} MB.")
    return parts


def can_dump(owner: Checkpoints, value: Any, limit: int, forbidden: Collection[int] = ()) -> bool:
    try:
        dump(owner, value, limit, forbidden)
    except FAILURES:
        return False
    return True


def load(owner: Checkpoints, parts: list[bytearray]) -> Any:
    _loading[:] = [owner]
    return _Unpickler(io.BytesIO(parts[0]), buffers=parts[1:]).load()


def _dump(kind: type, owner: Checkpoints, value: Any, forbidden: Collection[int]) -> list[Any]:
    file = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    _on_cloudpickle(kind)(file, buffers, owner, forbidden).dump(value)
    return [file.getvalue(), *(buffer.raw() for buffer in buffers)]


@cache
def _on_cloudpickle(kind: type) -> Any:
    """Importing it takes longer than starting a sandbox, and most sandboxes never need it."""
    import cloudpickle  # type: ignore[import-untyped]

    return type(kind.__name__, (kind, cloudpickle.Pickler), {})


class _Pickler(pickle.Pickler):
    def __init__(self, file: Any, buffers: list[Any], owner: Checkpoints, forbidden: Collection[int]) -> None:
        super().__init__(file, protocol=5, buffer_callback=buffers.append)
        self._owner, self._forbidden, self._namespace = owner, forbidden, owner.interpreter.namespace
        self._tools = {id(stub): name for name, stub in owner.interpreter.tools.items()}
        self._array = getattr(sys.modules.get("numpy"), "ndarray", None)
        self._fidelity = Fidelity()
        self._own_arrays: dict[int, Any] | None = None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in self._tools:
            return _tool, (self._tools[id(value)],)
        if kind is FunctionType and value.__globals__ is self._namespace:
            # cloudpickle would give it a frozen copy of the globals, and cells of its own.
            state = {name: getattr(value, name) for name in (*_FUNCTION_STATE, "__annotations__")}
            return (
                _function,
                (value.__code__, value.__code__.co_filename, value.__closure__),
                state,
                None,
                None,
                _set_attributes,
            )
        if kind is Global:
            return NotImplemented
        if kind is CellType:
            return _reduce_cell(value)
        if issubclass(kind, Handle):
            return _given, (next(name for name, each in self._owner.given.items() if each is value),)
        if kind is self._array and self._is_own_view(value):
            offset = value.__array_interface__["data"][0] - value.base.__array_interface__["data"][0]
            return _view, (value.base, value.shape, value.dtype, offset, value.strides, value.flags.writeable)
        if kind.__module__ == "sqlite3" and kind.__name__ in ("Connection", "Cursor"):
            return reduce_database(value, self._owner.interpreter.all_code())
        if is_part_of_a_client(kind):
            return reduce_part(value, self._owner.interpreter.all_code())
        reduced = reduce_resource(value, self._owner.settings["root"]) or self._fidelity.reduce(value)
        return reduced or super().reducer_override(value)

    def _is_own_view(self, array: Any) -> bool:
        """It shares memory with an array of the code's. Those inside pandas must not: it tracks them itself."""
        if type(array.base) is not self._array or array.dtype.hasobject or not array.base.flags.forc:
            return False
        if self._own_arrays is None:
            variables = list(self._namespace.values())
            held = (each for value in variables for each in (value, *_members(value)))
            self._own_arrays = {id(each): each for each in held if type(each) is self._array}
        if id(array.base) in self._own_arrays:
            return True
        if id(array) in self._own_arrays and array.flags.writeable:
            views = sum(each.base is array.base for each in self._own_arrays.values())
            if sys.getrefcount(array.base) > views + 1:  # and that object may pickle a copy
                raise pickle.PicklingError("It is a view of an array that a library's object holds.")
            self._own_arrays[id(array.base)] = array.base  # from here on the pickler holds it too
        return id(array) in self._own_arrays


class _CarefulPickler(_Pickler):
    """Looks at every object, which is several times slower."""

    @cached_property
    def _nans(self) -> dict[int, tuple[Any, float]]:
        """Each with its module, or else a number. Only its identity makes a NaN found in a list, or by `is`."""
        modules = (name for name in ("math", "numpy") if hasattr(sys.modules.get(name), "nan"))
        return {id(sys.modules[name].nan): (name, sys.modules[name].nan) for name in modules}

    def persistent_id(self, value: Any) -> Any:
        if id(value) in self._forbidden:
            raise pickle.PicklingError("It shares an object with a value that cannot be pickled.")
        if type(value) is float and value != value:
            return (self._nans.setdefault(id(value), (len(self._nans), value))[0],)
        if type(value) not in (str, bytes):
            return None
        data = value if type(value) is bytes else value.encode("utf-8", "surrogatepass")
        masks = self._owner.masks
        return (type(value) is str, bytearray(masks.hide(data))) if masks.apply_to(data) else None


class _Unpickler(pickle.Unpickler):
    @cached_property
    def _nans(self) -> dict[int, float]:
        return {}

    def persistent_load(self, masked: Any) -> Any:
        if len(masked) == 1:
            (name,) = masked
            return import_module(name).nan if isinstance(name, str) else self._nans.setdefault(name, float("nan"))
        is_text, data = masked[0], _loading[0].masks.reveal(bytes(masked[1]))
        return data.decode("utf-8", "surrogatepass") if is_text else data


def _members(value: Any) -> Collection[Any]:
    if type(value) in (list, tuple, dict) and len(value) < 100_000:
        return value.values() if type(value) is dict else value
    return list(vars(value).values()) if type(value).__module__ == "__main__" and hasattr(value, "__dict__") else ()


def _reduce_cell(cell: CellType) -> tuple[Any, ...]:
    try:
        return _cell, (), {"cell_contents": cell.cell_contents}, None, None, _set_attributes
    except ValueError:  # it is empty
        return _cell, ()


def _cell() -> CellType:
    return CellType()


def _set_attributes(target: Any, state: dict[str, Any]) -> None:
    for name, value in state.items():
        setattr(target, name, value)


def _function(code: CodeType, filename: str, closure: Any) -> FunctionType:
    return FunctionType(_in_file(code, filename), _loading[0].interpreter.namespace, closure=closure)


def _in_file(code: CodeType, filename: str) -> CodeType:
    """cloudpickle drops the name, by which a traceback finds the block's lines."""
    constants = tuple(_in_file(each, filename) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_filename=filename, co_consts=constants)


def _tool(name: str) -> Any:
    return _loading[0].interpreter.tools[name]


def _given(name: str) -> Any:
    return _loading[0].given[name]


def _view(base: Any, shape: Any, dtype: Any, offset: int, strides: Any, is_writable: bool) -> Any:
    view = type(base)(shape, dtype, base, offset, strides)
    view.flags.writeable = is_writable and base.flags.writeable
    return view
