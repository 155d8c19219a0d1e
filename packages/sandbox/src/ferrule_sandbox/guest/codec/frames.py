"""The codec's tags for pandas. A column travels as NumPy arrays, so neither side needs pyarrow."""

from __future__ import annotations

import re
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Callable

from .arrays import as_array, objects
from .standard import decode_zone, encode_zone
from .texts import Texts

if TYPE_CHECKING:
    from . import Decoder, Encoder

_NULLABLE_DTYPE = r"(U?Int|Float)\d\d?|boolean|str|string"
_MASKED_ARRAYS = {"b": "BooleanArray", "f": "FloatingArray", "i": "IntegerArray", "u": "IntegerArray"}
_MAX_SEPARATE_COLUMNS = 50  # pandas warns of a fragmented frame at 100


def _encode_column(column: Any, encode: Encoder) -> list[Any]:
    """The values of a series or a flat index, as a kind and its parts."""
    pandas, dtype = import_module("pandas"), column.dtype
    if encode.attaches:
        encode.check_room(column.nbytes)
    if isinstance(dtype, import_module("numpy").dtype):
        return ["numpy", encode(column.to_numpy())]
    if isinstance(dtype, pandas.CategoricalDtype):
        return ["category", encode(column.array.codes), encode(dtype.categories), bool(dtype.ordered)]
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return ["zoned", encode(column.array.tz_convert(None).to_numpy()), encode_zone(dtype.tz)]
    if isinstance(dtype, pandas.PeriodDtype):
        return ["period", encode(column.array.asi8), column.array.freqstr]
    if isinstance(dtype, pandas.IntervalDtype):
        return ["interval", encode(column.array.left), encode(column.array.right), dtype.closed]
    if isinstance(dtype, pandas.SparseDtype):
        return ["sparse", encode(column.array.to_dense()), encode(dtype.fill_value)]
    if isinstance(dtype, getattr(pandas, "ArrowDtype", ())):
        return ["arrow", encode(column.array.__arrow_array__())]
    if not re.fullmatch(_NULLABLE_DTYPE, dtype.name):
        return ["numpy", encode(column.to_numpy(dtype=object))]
    if not encode.attaches:  # stored digests depend on this form
        return ["nullable", encode.each(column.to_numpy(dtype=object)), dtype.name]
    if isinstance(dtype, pandas.StringDtype):
        return _encode_strings(column.array, encode)
    values = column.to_numpy(dtype=dtype.numpy_dtype, na_value=dtype.numpy_dtype.type())
    return ["masked", encode(values), encode(column.array.isna())]


def _decode_column(payload: Any, decode: Decoder) -> Any:
    pandas = import_module("pandas")
    kind, first, *rest = payload
    if kind == "numpy":
        return as_array(first, decode)
    if kind == "category":
        return pandas.Categorical.from_codes(as_array(first, decode), _index(rest[0], decode), ordered=rest[1])
    if kind == "zoned":
        return pandas.DatetimeIndex(as_array(first, decode)).tz_localize("UTC").tz_convert(decode_zone(rest[0])).array
    if kind == "period":
        return pandas.arrays.PeriodArray(as_array(first, decode), dtype=pandas.PeriodDtype(rest[0]))
    if kind == "interval":
        return pandas.arrays.IntervalArray.from_arrays(_index(first, decode), _index(rest[0], decode), rest[1])
    if kind == "sparse":
        values = as_array(first, decode)
        return pandas.arrays.SparseArray(values, dtype=pandas.SparseDtype(values.dtype, decode(rest[0])))
    if kind == "arrow":
        return pandas.arrays.ArrowExtensionArray(decode(first))
    if kind == "nullable" and re.fullmatch(_NULLABLE_DTYPE, rest[0]):
        values = objects(decode.each(first))
        return values if _is_unknown(rest[0]) else pandas.array(values, dtype=rest[0])
    if kind == "strings":
        return _decode_strings(Texts.decode(first, decode), *rest)
    if kind == "masked":
        values = as_array(first, decode)
        return getattr(pandas.arrays, _MASKED_ARRAYS[values.dtype.kind])(values, as_array(rest[0], decode))
    raise ValueError("unknown kind of column")


def _is_unknown(dtype_name: str) -> bool:
    """Before pandas 3, "str" would turn a missing value into the text "nan"."""
    return dtype_name == "str" and int(import_module("pandas").__version__.partition(".")[0]) < 3


def _encode_strings(strings: Any, encode: Encoder) -> list[Any]:
    in_arrow = strings.dtype.storage != "python"
    if in_arrow:
        texts = Texts.from_arrow(strings.__arrow_array__())
    else:
        texts = Texts.from_objects(strings.to_numpy(dtype=object), strings.isna())
    return ["strings", texts.encode(encode), strings.dtype.name, in_arrow]


def _decode_strings(texts: Texts, dtype_name: str, in_arrow: bool) -> Any:
    if _is_unknown(dtype_name):
        return texts.to_objects(float("nan"))
    pandas, storage = import_module("pandas"), "pyarrow" if in_arrow and find_spec("pyarrow") else "python"
    dtype = pandas.StringDtype(storage, float("nan")) if dtype_name == "str" else pandas.StringDtype(storage)
    return pandas.array(texts.to_arrow() if storage == "pyarrow" else texts.to_objects(), dtype, copy=False)


def _encode_index(index: Any, encode: Encoder) -> tuple[str, Any]:
    pandas = import_module("pandas")
    if isinstance(index, pandas.MultiIndex):
        return "multiindex", encode.each([index.get_level_values(level) for level in range(index.nlevels)])
    if isinstance(index, pandas.RangeIndex):
        return "rangeindex", encode.each([index.start, index.stop, index.step, index.name])
    frequency = index.freqstr if isinstance(index, (pandas.DatetimeIndex, pandas.TimedeltaIndex)) else None
    return "index", [_encode_column(index, encode), encode(index.name), frequency]


def _decode_index(payload: Any, decode: Decoder) -> Any:
    column, name, frequency = payload
    values = _decode_column(column, decode)
    index = import_module("pandas").Index(values, values.dtype, copy=False, name=decode(name), tupleize_cols=False)
    try:
        return type(index)(index, freq=frequency) if frequency else index
    except ValueError:  # a custom calendar has a name that does not describe it
        return index


def _decode_range_index(payload: Any, decode: Decoder) -> Any:
    *bounds, name = decode.each(payload)
    # It costs no bytes on the wire, and eight for each row as soon as anything is built from it.
    decode.spend_unpacked(4 * len(range(*bounds)))
    return import_module("pandas").RangeIndex(*bounds, name=name)


def _index(tree: Any, decode: Decoder) -> Any:
    if tree["$"] not in ("index", "rangeindex", "multiindex"):
        raise TypeError("expected an index")
    return decode(tree)


def _series(column: Any, decode: Decoder, **options: Any) -> Any:
    values = _decode_column(column, decode)
    return import_module("pandas").Series(values, dtype=values.dtype, copy=False, **options)


def _encode_frame(frame: Any, encode: Encoder) -> tuple[str, Any]:
    columns = [_encode_column(column, encode) for _, column in frame.items()]
    return "dataframe", [columns, encode(frame.index), encode(frame.columns)]


def _decode_frame(payload: Any, decode: Decoder) -> Any:
    columns, index, labels = payload[0], _index(payload[1], decode), _index(payload[2], decode)
    data = {position: _series(column, decode) for position, column in enumerate(columns)}
    if any(len(series) != len(index) for series in data.values()):
        raise ValueError("a column and the index differ in length")
    frame = import_module("pandas").DataFrame(data, index=range(len(index)), copy=len(data) > _MAX_SEPARATE_COLUMNS)
    frame.index, frame.columns = index, labels
    return frame


def _decode_timestamp(payload: Any, decode: Decoder) -> Any:
    moment, zone = import_module("pandas").Timestamp(decode(payload[0])), decode_zone(payload[1])
    return moment.tz_localize("UTC").tz_convert(zone) if zone else moment


ENCODERS: dict[str, Callable[[Any, Encoder], tuple[str, Any] | None]] = {
    "pandas.DataFrame": _encode_frame,
    "pandas.Series": lambda value, encode: (
        "series",
        [_encode_column(value, encode), encode(value.index), encode(value.name)],
    ),
    "pandas.Index": _encode_index,
    "pandas.ExtensionArray": lambda value, encode: (
        "column",
        _encode_column(import_module("pandas").Series(value), encode),
    ),
    "pandas.Timestamp": lambda value, encode: (
        "timestamp",
        [encode(value.to_datetime64()), encode_zone(value.tzinfo, value)],
    ),
    "pandas.Timedelta": lambda value, encode: ("duration", encode(value.to_timedelta64())),
    "pandas.Period": lambda value, encode: ("period", [value.ordinal, value.freqstr]),
    "pandas.Interval": lambda value, encode: ("interval", encode.each([value.left, value.right, value.closed])),
    "pandas.NaTType": lambda value, encode: ("nat", None),
    "pandas.NAType": lambda value, encode: ("na", None),
}

DECODERS: dict[str, Callable[[Any, Decoder], Any]] = {
    "dataframe": _decode_frame,
    "series": lambda payload, decode: _series(
        payload[0], decode, index=_index(payload[1], decode), name=decode(payload[2])
    ),
    "index": _decode_index,
    "rangeindex": _decode_range_index,
    "multiindex": lambda payload, decode: import_module("pandas").MultiIndex.from_arrays(
        [_index(level, decode) for level in payload]
    ),
    "column": lambda payload, decode: _series(payload, decode).array,
    "timestamp": _decode_timestamp,
    "duration": lambda payload, decode: import_module("pandas").Timedelta(decode(payload)),
    "period": lambda payload, decode: import_module("pandas").Period(ordinal=payload[0], freq=payload[1]),
    "interval": lambda payload, decode: import_module("pandas").Interval(*decode.each(payload)),
    "nat": lambda payload, decode: import_module("pandas").NaT,
    "na": lambda payload, decode: import_module("pandas").NA,
}
