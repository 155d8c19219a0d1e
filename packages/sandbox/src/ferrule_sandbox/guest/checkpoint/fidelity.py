"""Values that pickle takes, and would give back changed. Each is put right here, or refused so that it is replayed."""

from __future__ import annotations

import gc
import sys
from collections import defaultdict
from pickle import PicklingError
from types import ModuleType
from typing import Any

from ..native import is_standard
from .resources import Reduced

# Libraries that pickle their objects in their own way, and keep all that matters. Others may leave state out.
_FAITHFUL = (
    "PIL bs4 cloudpickle contourpy cycler dateutil geopandas httpx joblib kiwisolver lightgbm matplotlib mpl_toolkits "
    "mpmath networkx numpy pandas patsy plotly polars pyarrow pydantic pydantic_core pytz requests scipy seaborn "
    "shapely sklearn statsmodels sympy torch urllib3 xarray xgboost"
)
_PICKLE_METHODS = ("__getstate__", "__reduce__", "__reduce_ex__")
_REFUSED = ("builtins.memoryview", "numpy.memmap", "weakref.finalize")
_MADE_BY_PYTHON = 1 << 9  # a class's flag
_VIEWS = {type({}.keys()): "keys", type({}.values()): "values", type({}.items()): "items"}
# Their state is saved with their module's.
_SINGLETONS = {
    "random.Random": ("random", "_inst"),
    "numpy.random.mtrand.RandomState": ("numpy.random.mtrand", "_rand"),
    "matplotlib.RcParams": ("matplotlib", "rcParams"),
    "os._Environ": ("os", "environ"),
}


class Fidelity:
    """For one pickle."""

    def __init__(self) -> None:
        self._picklers: dict[type, str | None] = {}
        self._globals: dict[str, dict[int, str]] = {}

    def reduce(self, value: Any) -> Reduced | None:
        """None for a value that pickle can be left to."""
        kind = type(value)
        if isinstance(value, (type, ModuleType)):
            return None
        name = f"{kind.__module__}.{kind.__name__}"
        if kind not in self._picklers:
            library = _library_that_pickles(kind)
            if name in _REFUSED or (library and not _is_faithful(library)):
                raise PicklingError(f"A pickled {kind.__name__} may not be the same.")
            self._picklers[kind] = library
        library = self._picklers[kind]
        if name.startswith("builtins.dict_") and name.endswith("iterator") and value.__length_hint__():
            raise PicklingError("A pickled iterator no longer follows its dict.")
        if name in ("torch.Tensor", "torch.nn.parameter.Parameter"):
            return _reduce_tensor(value)
        if kind in _VIEWS:
            return getattr(dict, _VIEWS[kind]), (gc.get_referents(value)[0],)
        if isinstance(value, defaultdict) and kind is not defaultdict:  # its constructor may take other arguments
            return _new, (kind,), (value.default_factory, vars(value), dict(value)), None, None, _fill
        if not library and hasattr(kind, "__getattr__") and _delegates(kind):
            return _new, (kind,), vars(value), None, None, _set_dict
        module, attribute = _SINGLETONS.get(name) or (kind.__module__, None if library else self._global_name(value))
        if attribute and getattr(sys.modules.get(module), attribute, None) is value:
            return getattr, (sys.modules[module], attribute)
        return None

    def _global_name(self, value: Any) -> str | None:
        """Its name in its class's module, which goes on using that one and not a copy."""
        module = type(value).__module__
        if module in ("__main__", "builtins") or module not in sys.modules:
            return None
        if module not in self._globals:
            self._globals[module] = {id(each): name for name, each in list(vars(sys.modules[module]).items())}
        return self._globals[module].get(id(value))


def _library_that_pickles(kind: type) -> str | None:
    """None if its objects are pickled by their attributes alone."""
    owners = (base for base in kind.__mro__[:-1] if any(name in vars(base) for name in _PICKLE_METHODS))
    return next((base.__module__.partition(".")[0] for base in owners), None)


def _delegates(kind: type) -> bool:
    """Loading would ask its `__getattr__` for `__setstate__`, before it has the attributes that that needs."""
    bases = kind.__mro__[:-1]
    is_plain = all(base.__flags__ & _MADE_BY_PYTHON and not vars(base).get("__slots__") for base in bases)
    return is_plain and "__dict__" in dir(kind) and not hasattr(kind, "__setstate__")


def _is_faithful(library: str) -> bool:
    # Cython's functions go by their names.
    return library in _FAITHFUL.split() or library.startswith("_cython") or is_standard(library)


def _reduce_tensor(tensor: Any) -> Reduced:
    if tensor.grad_fn is not None or tensor._base is not None:
        raise PicklingError("A pickled tensor loses its place in a graph, and the tensor that it is a view of.")
    return (*tensor.__reduce_ex__(5)[:2], [tensor.grad], None, None, _set_gradient)


def _set_gradient(tensor: Any, state: list[Any]) -> None:
    tensor.grad = state[0]


def _new(kind: Any) -> Any:
    return kind.__new__(kind)


def _set_dict(value: Any, attributes: dict[str, Any]) -> None:
    object.__getattribute__(value, "__dict__").update(attributes)


def _fill(mapping: Any, state: tuple[Any, dict[str, Any], dict[Any, Any]]) -> None:
    mapping.default_factory = state[0]
    vars(mapping).update(state[1])
    dict.update(mapping, state[2])
