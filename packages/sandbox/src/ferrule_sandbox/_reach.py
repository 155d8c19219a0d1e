"""Which objects may become handles, and how far a handle leads."""

import inspect
import types
import warnings
from typing import Any

from ferrule.agent_types import AgentType
from ferrule_sandbox._lending import HandleWarning, defines
from ferrule_sandbox._responses import is_response
from ferrule_sandbox.guest.codec import Placeholder, type_name
from ferrule_sandbox.guest.wire import SerializationError

# The public attributes of these lead to the host's globals.
_NEVER_LENT = (types.ModuleType, types.FrameType, types.CodeType, types.TracebackType)
_DATA_PROTOCOLS = "array array_interface array_priority arrow_c_array arrow_c_stream dataframe dlpack"
_ADVICE = "wrap it in ferrule_sandbox.handle()"


class Loan:
    """An object that code has a handle on, which `source` gave if it was not passed in.

    Attributes:
        is_named: It was wrapped in `handle`, or came from an object that was, other than a response.
        hides_urls: It is an HTTP response, or came from one.
    """

    def __init__(self, target: Any, description: Placeholder, source: "Loan | None") -> None:
        self.target, self.description = target, description
        self.is_response = is_response(target)
        self.is_named: bool = source is not None and source.is_named and not source.is_response
        self.hides_urls: bool = self.is_response or (source is not None and source.hides_urls)


def check_lendable(value: Any) -> None:
    if isinstance(value, _NEVER_LENT):
        raise SerializationError(
            f"A value of type {type_name(value)} cannot be given to code: it would expose the whole host."
        )


def check_not_data(value: Any, source: Loan | None) -> None:
    """Arrays and tables have methods that write files. A library's own objects, such as a query, lead to more."""
    if _is_data(value) and not (source and _package(type(source.target)) == _package(type(value))):
        raise SerializationError(
            f"A value of type {type_name(value)} cannot be copied to the sandbox: convert it to a NumPy array, or to a "
            f"pandas, polars or Arrow table (a lazy one with `collect()`). To let code run its methods on the host, "
            f"{_ADVICE}."
        )


def check_attribute(value: Any, source: Loan, name: str) -> None:
    """An attribute is how an object knows its client, its session or its request, and so their keys."""
    if not (source.is_named or source.is_response or inspect.isroutine(value) or _is_model(value)):
        owner = source.description.type_name
        raise AttributeError(
            f"{owner}.{name} leads to another object on the host ({type(value).__name__}), which was not lent. "
            f"To allow it, whoever passes the {owner} must {_ADVICE}."
        )


def warn_of_handle(value: Any) -> None:
    if not isinstance(value, AgentType):  # Ferrule's own sounds only give their samples
        warnings.warn(
            f"A value of type {type_name(value)} cannot be copied to the sandbox, so code gets a handle: its methods "
            f"run on the host, with your rights and without approval. Pass plain data, or {_ADVICE} if you mean that.",
            HandleWarning,
            stacklevel=1,
        )


def _is_data(value: Any) -> bool:
    declared = any(defines(type(value), f"__{protocol}__") for protocol in _DATA_PROTOCOLS.split())
    return declared or "polars.LazyFrame" in _lineage(value)


def _is_model(value: Any) -> bool:
    return "pydantic.BaseModel" in _lineage(value)


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0].lstrip("_")


def _lineage(value: Any) -> list[str]:
    return [f"{_package(base)}.{base.__name__}" for base in type(value).__mro__]
