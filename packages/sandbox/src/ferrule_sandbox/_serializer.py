"""Values as text, for storing."""

from collections.abc import Iterable
from typing import Any

from ferrule_sandbox._handles import placeholder_for
from ferrule_sandbox.guest.codec import Codec
from ferrule_sandbox.guest.wire import SerializationError, dump_json, load_json


class SafeSerializer:
    """Turns values into ASCII JSON and back. Loading never unpickles, and imports or calls nothing that data names."""

    @staticmethod
    def dumps(obj: Any, allow_pickle: bool = False, *, placeholders: bool = False) -> str:
        """With `placeholders`, each part whose type cannot be encoded is stored as a `Placeholder`."""
        _refuse_pickle(allow_pickle)
        return dump_json((_LenientCodec() if placeholders else Codec()).encode(obj))

    @staticmethod
    def loads(data: str | bytes, allow_pickle: bool = False, *, classes: Iterable[type] = ()) -> Any:
        """Dataclasses, named tuples and enums come back as stand-ins, unless their class is among `classes`."""
        _refuse_pickle(allow_pickle)
        if not isinstance(data, str | bytes):
            raise SerializationError(f"loads takes the text that dumps gave, not a {type(data).__name__}.")
        try:
            text = data if isinstance(data, str) else data.decode()
        except UnicodeDecodeError as error:
            raise SerializationError("The data is not text that dumps gave.") from error
        return Codec(classes).decode(load_json(text))


class _LenientCodec(Codec):
    def encode_other(self, value: Any) -> tuple[str, Any]:
        return super().encode_other(placeholder_for(value))


def _refuse_pickle(allow_pickle: bool) -> None:
    if allow_pickle:
        raise SerializationError("Ferrule never uses pickle, which runs code when it is read: remove allow_pickle.")
