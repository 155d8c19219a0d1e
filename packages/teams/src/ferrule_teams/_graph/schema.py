"""A graph's state: its keys, their reducers, and the class in which nodes see it."""

import inspect
import operator
from collections import abc, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from ferrule.errors import ConfigurationError
from ferrule.utils import did_you_mean, text_of
from ferrule_teams._failures import MemberError
from ferrule_teams._graph.commands import START, Overwrite, Values, Write, shown
from ferrule_teams._graph.packing import Packer, annotations_of
from ferrule_teams._graph.values import copy_of, is_model, is_unchanged

Reducer = Callable[[Any, Any], Any]

_CONCRETE: dict[Any, type] = {
    **dict.fromkeys((abc.Sequence, abc.MutableSequence), list),
    **dict.fromkeys((abc.Mapping, abc.MutableMapping), dict),
    **dict.fromkeys((abc.Set, abc.MutableSet), set),
}
# With these, a step's many updates are merged into one copy, and not each into a copy of its own.
_IN_PLACE: dict[tuple[Any, type], Reducer] = {
    (operator.add, list): operator.iadd,
    (operator.or_, dict): operator.ior,
    (operator.or_, set): operator.ior,
}
# An empty value would take part in their result: the least of 0 and 5 is 0.
_WITHOUT_EMPTY_START = (min, max, operator.mul, operator.and_, set.intersection)


class Schema:
    """Values are held in a dict. Nothing in it is ever changed or handed out: others get copies."""

    def __init__(self, kind: Any) -> None:
        self.is_dict = isinstance(kind, type) and hasattr(kind, "__required_keys__")
        if not (self.is_dict or (isinstance(kind, type) and (is_dataclass(kind) or is_model(kind)))):
            raise ConfigurationError(
                f"A graph's state is a TypedDict, a dataclass or a pydantic model class, not {kind!r:.100}."
            )
        try:
            hints = annotations_of(kind)
        except NameError as error:
            raise ConfigurationError(
                f"The annotations of {kind.__name__} cannot be read ({error}): define that at the top of its module."
            ) from error
        if is_dataclass(kind):
            hints = {each.name: hints[each.name] for each in fields(kind) if each.init}
        self.kind: Any = kind
        self.keys = hints.keys()
        self.packer = Packer([kind])
        self.reducers: dict[str, Reducer] = {}
        self._empty: dict[str, type] = {}
        for key, hint in hints.items():
            self._read_annotation(key, hint)

    def initial(self, given: Values) -> Values:
        """A new run's state: what it was given, the defaults, and an empty value for each other key with a reducer."""
        defaulted = self._keys_with_defaults() - given.keys()
        values = {key: kind() for key, kind in self._empty.items() if key not in defaulted}
        values |= {key: each.value if type(each) is Overwrite else each for key, each in given.items()}
        try:
            state = self.view(values)
        except MemberError as error:
            raise ConfigurationError(f"The input is not a valid {self.kind.__name__}: {error.__cause__}") from error
        if not self.is_dict:  # a reducer must get the 3 that a model made of "3"
            defaulted |= {key for key in self.reducers if type(values.get(key)) is not type(getattr(state, key))}
        return values | {key: copy_of(getattr(state, key)) for key in self.keys if key in defaulted}

    def view(self, values: Values, after: Iterable[str] = ()) -> Any:
        """The state as a node sees it. `after` names the nodes to blame if it is not valid."""
        own = copy_of(values)
        if self.is_dict:
            return own
        try:
            if is_dataclass(self.kind):
                return self.kind(**own)  # type: ignore[operator]
            return self.kind.model_validate(own, by_name=True, by_alias=False)
        except (TypeError, ValueError) as error:
            nodes = ", ".join(map(shown, dict.fromkeys(after)))
            where = f" after {nodes}" if nodes else ""
            raise MemberError(f"The state is not a valid {self.kind.__name__}{where}: {error}") from error

    def is_update(self, value: Any) -> bool:
        return type(value) is dict or isinstance(value, Mapping) or (not self.is_dict and isinstance(value, self.kind))

    def values_of(self, state: Any) -> Values:
        """The keys and values of a mapping, or of an instance of the state's class."""
        if type(state) is dict or isinstance(state, Mapping):
            return dict(state)
        return {key: getattr(state, key) for key in self.keys if not _is_left_at_default(state, key)}

    def check_keys(self, keys: Iterable[Any], subject: str, error: type[Exception] = ConfigurationError) -> None:
        for key in keys:
            if key not in self.keys:
                advice = did_you_mean(str(key), self.keys) or f" Its keys are {', '.join(self.keys)}."
                raise error(f"{subject} has the key {key!r:.100}, which {self.kind.__name__} lacks.{advice}")

    def merged(self, values: Values, updates: Sequence[Sequence[Write]]) -> Values:
        """The state after a step. `updates` has a list for each task, and the state may share their values."""
        if len(updates) > 1:
            self._refuse_conflicts(updates)
        result: Values = dict(values)
        made_here: Values = {}
        for writes in updates:
            for node, update in writes:
                for key, value in update.items():
                    if type(value) is Overwrite:
                        result[key] = value.value
                    elif key in self.reducers and key in result:
                        is_own = key in made_here and made_here[key] is result[key]
                        result[key] = made_here[key] = self._reduced(node, key, result[key], value, is_own)
                    else:
                        result[key] = value
        return result

    def _reduced(self, node: str, key: str, old: Any, value: Any, is_own: bool) -> Any:
        reducer = self.reducers[key]
        try:
            if type(old) is type(value) and inspect.isbuiltin(reducer) and (reducer, type(old)) in _IN_PLACE:
                return _IN_PLACE[reducer, type(old)](old if is_own else old.copy(), value)
            if (new := reducer(own := copy_of(old), copy_of(value))) is None and _has_grown(old, own):
                raise TypeError("it changed the value in place and returned None: return the new value")
            return new
        except Exception as error:
            source = "the input" if node == START else f"the update of {shown(node)}"
            raise MemberError(
                f"The reducer of {key!r} failed on {source}, {text_of(value, 200, repr)}, "
                f"with {type(error).__name__}: {error}"
            ) from error

    def _refuse_conflicts(self, updates: Sequence[Sequence[Write]]) -> None:
        first: dict[str, tuple[int, str]] = {}
        replaced: set[str] = set()
        for number, writes in enumerate(updates):
            for node, update in writes:
                replaced.update(key for key in update if key not in self.reducers or type(update[key]) is Overwrite)
                for key in update:
                    other, other_node = first.setdefault(key, (number, node))
                    if other != number and key in replaced:
                        fix = (
                            "an Overwrite must be the only write to its key"
                            if key in self.reducers
                            else "give the key a reducer, as in Annotated[list, operator.add], or use two keys"
                        )
                        raise MemberError(
                            f"The nodes {other_node!r} and {node!r} both wrote {key!r} in one step: {fix}."
                        )

    def _keys_with_defaults(self) -> set[str]:
        if self.is_dict:
            return set()
        if is_model(self.kind):
            return {key for key, field in self.kind.model_fields.items() if not field.is_required()}
        return {each.name for each in fields(self.kind) if not each.default is each.default_factory is MISSING}

    def _read_annotation(self, key: str, hint: Any) -> None:
        origin, arguments = get_origin(hint), get_args(hint)
        if origin is Annotated and (reducers := [each for each in arguments[1:] if callable(each)]):
            self.reducers[key] = _checked_reducer(key, reducers[-1])
            inner = arguments[0]
            inner = get_args(inner)[0] if _is_qualifier(get_origin(inner)) else inner
            kind = get_origin(inner) or inner
            kind = _CONCRETE.get(kind, kind)
            is_plain = isinstance(kind, type) and kind is not object and kind.__module__ in ("builtins", "collections")
            if is_plain and reducers[-1] not in _WITHOUT_EMPTY_START:
                self._empty[key] = kind
        elif origin in (Union, UnionType, Annotated) or _is_qualifier(origin):
            for argument in arguments:
                self._read_annotation(key, argument)


def _is_left_at_default(state: Any, key: str) -> bool:
    """Only a model can tell. A default that differs each time, such as an id, counts as given."""
    if not is_model(type(state)) or key in state.model_fields_set:
        return False
    default = type(state).model_fields[key].get_default(call_default_factory=True, validated_data=vars(state))
    return is_unchanged(default, getattr(state, key))


def _has_grown(old: Any, new: Any) -> bool:
    return isinstance(old, list | dict | set | deque) and len(new) > len(old)


def _is_qualifier(origin: Any) -> bool:
    return getattr(origin, "_name", None) in ("Required", "NotRequired", "ReadOnly")


def _checked_reducer(key: str, reducer: Reducer) -> Reducer:
    try:
        inspect.signature(reducer).bind(None, None)
    except ValueError:  # some built-in functions have no signature
        pass
    except TypeError:
        raise ConfigurationError(f"The reducer of {key!r} must take two arguments: the value and an update.") from None
    if inspect.iscoroutinefunction(reducer):
        raise ConfigurationError(f"The reducer of {key!r} is async: make it a plain function, and wait in a node.")
    return reducer
