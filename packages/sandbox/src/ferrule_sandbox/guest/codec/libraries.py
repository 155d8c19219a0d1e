"""The codec's tags for numpy, pandas, Pillow and matplotlib. They carry raw numbers, so no file parser reads them."""

from __future__ import annotations

import binascii
import re
from importlib import import_module
from typing import TYPE_CHECKING, Any, Callable

from ..wire import MAX_FRAME_BYTES, MAX_ITEMS, too_large
from .standard import decode_zone, encode_zone, to_base64

if TYPE_CHECKING:
    from . import Decoder, Encoder

_NULLABLE_DTYPE = r"(U?Int|Float)\d\d?|boolean|str|string"


def _encode_array(array: Any, encode: Encoder) -> tuple[str, Any] | None:
    if array.dtype.kind in "OT":
        return "objectarray", [list(array.shape), encode.each(array.ravel())]
    if array.dtype.hasobject:
        return None
    if array.nbytes > MAX_FRAME_BYTES:
        raise too_large()
    dtype = import_module("numpy.lib.format").dtype_to_descr(array.dtype)
    return "array", [list(array.shape), encode(dtype), to_base64(array.tobytes(), encode)]


def _decode_array(payload: Any, decode: Decoder) -> Any:
    shape, description, text = payload
    dtype = import_module("numpy.lib.format").descr_to_dtype(decode(description))
    if dtype.hasobject or max(shape, default=0) > max(len(text), MAX_ITEMS):
        raise ValueError("the array's type or shape does not fit its data")
    return import_module("numpy").frombuffer(bytearray(binascii.a2b_base64(text)), dtype).reshape(shape)


def _objects(values: list[Any]) -> Any:
    return import_module("numpy").fromiter(values, object, len(values))


def _encode_scalar(value: Any, encode: Encoder) -> tuple[str, Any]:
    return "scalar", encode(import_module("numpy").asarray(value))


def _encode_masked(array: Any, encode: Encoder) -> tuple[str, Any]:
    return "maskedarray", encode.each([array.data, import_module("numpy.ma").getmaskarray(array)])


def _array(tree: Any, decode: Decoder) -> Any:
    array = decode(tree)
    if not isinstance(array, import_module("numpy").ndarray):
        raise TypeError("expected an array")
    return array


def _encode_column(column: Any, encode: Encoder) -> list[Any]:
    """The values of a series or a flat index, as a kind and its parts."""
    pandas, dtype = import_module("pandas"), column.dtype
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
    values = column.to_numpy(dtype=object)
    if re.fullmatch(_NULLABLE_DTYPE, dtype.name):
        return ["nullable", encode.each(values), dtype.name]
    return ["numpy", encode(values)]


def _decode_column(payload: Any, decode: Decoder) -> Any:
    pandas = import_module("pandas")
    kind, first, *rest = payload
    if kind == "numpy":
        return _array(first, decode)
    if kind == "category":
        return pandas.Categorical.from_codes(_array(first, decode), _index(rest[0], decode), ordered=rest[1])
    if kind == "zoned":
        return pandas.DatetimeIndex(_array(first, decode)).tz_localize("UTC").tz_convert(decode_zone(rest[0])).array
    if kind == "period":
        return pandas.arrays.PeriodArray(_array(first, decode), dtype=pandas.PeriodDtype(rest[0]))
    if kind == "interval":
        return pandas.arrays.IntervalArray.from_arrays(_index(first, decode), _index(rest[0], decode), rest[1])
    if kind == "nullable" and re.fullmatch(_NULLABLE_DTYPE, rest[0]):
        # Before pandas 3, "str" would turn a missing value into the text "nan".
        old_text = rest[0] == "str" and int(pandas.__version__.partition(".")[0]) < 3
        values = _objects(decode.each(first))
        return values if old_text else pandas.array(values, dtype=rest[0])
    raise ValueError("unknown kind of column")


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
    index = import_module("pandas").Index(values, dtype=values.dtype, name=decode(name), tupleize_cols=False)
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
    return import_module("pandas").Series(values, dtype=values.dtype, **options)


def _encode_frame(frame: Any, encode: Encoder) -> tuple[str, Any]:
    columns = [_encode_column(column, encode) for _, column in frame.items()]
    return "dataframe", [columns, encode(frame.index), encode(frame.columns)]


def _decode_frame(payload: Any, decode: Decoder) -> Any:
    columns, index, labels = payload[0], _index(payload[1], decode), _index(payload[2], decode)
    data = {position: _series(column, decode) for position, column in enumerate(columns)}
    if any(len(series) != len(index) for series in data.values()):
        raise ValueError("a column and the index differ in length")
    frame = import_module("pandas").DataFrame(data, index=range(len(index)))
    frame.index, frame.columns = index, labels
    return frame


def _decode_timestamp(payload: Any, decode: Decoder) -> Any:
    moment, zone = import_module("pandas").Timestamp(decode(payload[0])), decode_zone(payload[1])
    return moment.tz_localize("UTC").tz_convert(zone) if zone else moment


def _encode_image(image: Any, encode: Encoder) -> tuple[str, Any]:
    import zlib

    image = image.to_raw() if hasattr(image, "to_raw") else image
    encode.spend_unpacked(4 * image.width * image.height)
    palette = [image.palette.mode, image.getpalette(image.palette.mode)] if image.palette else None
    pixels = to_base64(zlib.compress(image.tobytes(), 1), encode)
    return "image", [image.mode, list(image.size), pixels, palette, encode(image.info.get("transparency"))]


def _decode_image(payload: Any, decode: Decoder) -> Any:
    import zlib

    mode, (width, height), pixels, palette, transparency = payload
    size = 4 * max(width, 1) * max(height, 1)
    decode.spend_unpacked(size)
    data = zlib.decompressobj().decompress(binascii.a2b_base64(pixels), size)
    image = import_module("PIL.Image").frombytes(mode, (width, height), data)
    if palette:
        image.putpalette(palette[1], palette[0])
    if transparency is not None:
        image.info["transparency"] = decode(transparency)
    return image


def _encode_figure(figure: Any, encode: Encoder) -> tuple[str, Any]:
    from io import BytesIO

    picture = BytesIO()
    figure.savefig(picture, format="png")
    return _encode_image(import_module("PIL.Image").open(picture), encode)


ENCODERS: dict[str, Callable[[Any, Encoder], tuple[str, Any] | None]] = {
    "numpy.ndarray": _encode_array,
    "numpy.MaskedArray": _encode_masked,
    "numpy.generic": _encode_scalar,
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
    "PIL.Image": _encode_image,
    "matplotlib.Figure": _encode_figure,
}

DECODERS: dict[str, Callable[[Any, Decoder], Any]] = {
    "array": _decode_array,
    "objectarray": lambda payload, decode: _objects(decode.each(payload[1])).reshape(payload[0]),
    "maskedarray": lambda payload, decode: import_module("numpy.ma").array(
        _array(payload[0], decode), mask=_array(payload[1], decode)
    ),
    "scalar": lambda payload, decode: _array(payload, decode)[()],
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
    "image": _decode_image,
}
