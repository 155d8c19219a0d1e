"""The codec's tags for pyarrow and polars, whose values travel as Arrow IPC streams."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Callable

from ..wire import SerializationError
from .arrow_screen import screen

if TYPE_CHECKING:
    from . import Decoder, Encoder


class _Pieces(list[Any]):
    """A file that keeps what is written to it. pyarrow writes a column's own buffers, so nothing is copied."""

    closed = False

    def write(self, data: Any) -> int:
        self.append(data)
        return len(data)

    def flush(self) -> None:
        pass


def _write(table: Any, encode: Encoder) -> str | int:
    screen(table.schema.serialize())  # or it could be stored, and never read again
    ipc, pieces = import_module("pyarrow.ipc"), _Pieces()
    with ipc.new_stream(pieces, table.schema, options=ipc.IpcWriteOptions(allow_64bit=True)) as writer:
        writer.write(table)
    return encode.buffer(*pieces)


def _read(reference: Any, decode: Decoder) -> Any:
    data, pyarrow = decode.buffer(reference), import_module("pyarrow")
    screen(data)
    table = import_module("pyarrow.ipc").open_stream(pyarrow.py_buffer(data)).read_all()
    # Rows of nulls take no bytes, and columns may claim the same bytes many times over.
    claimed = sum(len(part) for column in table.columns for chunk in column.chunks for part in chunk.buffers() if part)
    decode.spend_unpacked(max(claimed, table.num_rows))
    table.validate(full=True)
    return table


def _as_array(column: Any) -> Any:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _as_batch(table: Any) -> Any:
    return import_module("pyarrow").RecordBatch.from_arrays(list(map(_as_array, table.columns)), schema=table.schema)


def _write_column(column: Any, encode: Encoder) -> str | int:
    return _write(import_module("pyarrow").table([column], names=[""]), encode)


def _read_column(reference: Any, decode: Decoder) -> Any:
    return _read(reference, decode).column(0)


def _encode_polars(frame: Any, encode: Encoder) -> list[Any]:
    """Versions of polars mark an enum differently in Arrow, and take each other's for a categorical."""
    enums = {name: dtype for name, dtype in frame.schema.items() if dtype == import_module("polars").Enum}
    return [_write_polars(frame, encode), encode({name: dtype.categories.to_list() for name, dtype in enums.items()})]


def _decode_polars(payload: Any, decode: Decoder) -> Any:
    frame, enum = _read_polars(payload[0], decode), import_module("polars").Enum
    lost = {name: members for name, members in decode(payload[1]).items() if frame.schema[name] != enum}
    return frame.with_columns(frame[name].cast(str).cast(enum(lost[name])) for name in lost) if lost else frame


def _write_polars(frame: Any, encode: Encoder) -> str | int:
    polars = import_module("polars")
    for name, dtype in frame.schema.items():
        if dtype == polars.Object or "Int128" in repr(dtype):  # the first would send addresses
            raise SerializationError(f"The column {name!r} cannot be sent, since Arrow has no {dtype}: cast it.")
    encode.check_room(frame.estimated_size())
    if not encode.attaches:  # a stored digest must not depend on how many threads made the frame
        frame = frame.rechunk()
    if find_spec("pyarrow"):
        return _write(frame.to_arrow(), encode)
    pieces = _Pieces()
    frame.write_ipc_stream(pieces, compat_level=polars.CompatLevel.oldest())
    return encode.buffer(*pieces)


def _read_polars(reference: Any, decode: Decoder) -> Any:
    """polars' own reader copies the data, and is not built for hostile input."""
    polars = import_module("polars")
    try:
        if decode.from_sandbox or find_spec("pyarrow"):
            return polars.from_arrow(_read(reference, decode), rechunk=False)
        data = bytes(decode.buffer(reference))
        screen(data)
        return polars.read_ipc_stream(data)
    except polars.exceptions.PanicException as panic:  # which is no `Exception`
        raise ValueError(str(panic)) from None


ENCODERS: dict[str, Callable[[Any, Encoder], tuple[str, Any] | None]] = {
    "pyarrow.Table": lambda value, encode: ("arrowtable", _write(value, encode)),
    "pyarrow.RecordBatch": lambda value, encode: ("arrowbatch", _write(value, encode)),
    "pyarrow.ChunkedArray": lambda value, encode: ("arrowchunks", _write_column(value, encode)),
    "pyarrow.Array": lambda value, encode: ("arrowarray", _write_column(value, encode)),
    "pyarrow.Scalar": lambda value, encode: (
        "arrowscalar",
        _write_column(import_module("pyarrow").repeat(value, 1), encode),
    ),
    "pyarrow.Schema": lambda value, encode: ("arrowschema", _write(value.empty_table(), encode)),
    "polars.DataFrame": lambda value, encode: ("polarsframe", _encode_polars(value, encode)),
    "polars.Series": lambda value, encode: (
        "polarsseries",
        [_encode_polars(value.to_frame("values"), encode), encode(value.name)],
    ),
}

DECODERS: dict[str, Callable[[Any, Decoder], Any]] = {
    "arrowtable": _read,
    "arrowbatch": lambda payload, decode: _as_batch(_read(payload, decode)),
    "arrowchunks": _read_column,
    "arrowarray": lambda payload, decode: _as_array(_read_column(payload, decode)),
    "arrowscalar": lambda payload, decode: _read_column(payload, decode)[0],
    "arrowschema": lambda payload, decode: _read(payload, decode).schema,
    "polarsframe": _decode_polars,
    "polarsseries": lambda payload, decode: _decode_polars(payload[0], decode).to_series().alias(decode(payload[1])),
}
