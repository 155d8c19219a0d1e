"""The codec's tags for NumPy, and for the tensors and sparse matrices that are made of its arrays."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, Callable

from ..wire import MAX_ITEMS, SerializationError
from .texts import Texts

if TYPE_CHECKING:
    from . import Decoder, Encoder

_SPARSE_CLASSES = [f"{layout}_{kind}" for layout in ("csr", "csc", "coo") for kind in ("array", "matrix")]


def as_array(tree: Any, decode: Decoder) -> Any:
    array = decode(tree)
    if not isinstance(array, import_module("numpy").ndarray):
        raise TypeError("expected an array")
    return array


def objects(values: list[Any]) -> Any:
    return import_module("numpy").fromiter(values, object, len(values))


def _encode_array(array: Any, encode: Encoder) -> tuple[str, Any] | None:
    numpy = import_module("numpy")
    array = numpy.asarray(array)  # a matrix would stay two-dimensional when it is flattened
    if array.dtype.kind == "T":
        missing = [array.dtype.na_object] if hasattr(array.dtype, "na_object") else []
        return "stringarray", [encode(array.astype(object)), encode.each(missing)]
    if array.dtype.kind == "O":
        return _encode_objects(array, encode)
    if array.dtype.hasobject:
        return None
    if encode.attaches and array.flags.fnc:  # reordering it would be slow, and take as much memory again
        return "transposed", encode(array.T)
    encode.check_room(array.nbytes)
    dtype = import_module("numpy.lib.format").dtype_to_descr(array.dtype)
    data = array.ravel().view("uint8").data if array.nbytes else b""
    return "array", [list(array.shape), encode(dtype), encode.buffer(data)]


def _decode_array(payload: Any, decode: Decoder) -> Any:
    shape, description, reference = payload
    dtype, data = import_module("numpy.lib.format").descr_to_dtype(decode(description)), decode.buffer(reference)
    if dtype.hasobject or max(shape, default=0) > max(len(data), MAX_ITEMS):
        raise ValueError("the array's type or shape does not fit its data")
    return import_module("numpy").frombuffer(data, dtype).reshape(shape)


def _encode_objects(array: Any, encode: Encoder) -> tuple[str, Any]:
    """Text with one kind of missing value, which is most columns of objects, is not sent item by item."""
    values = array.ravel()
    if encode.attaches and str in map(type, values[:1000]):
        missing = import_module("numpy").fromiter((type(value) is not str for value in values), bool, len(values))
        fillers = values[missing]
        if _are_one_missing_value(fillers):
            texts = Texts.from_objects(values, missing)
            return "textarray", [list(array.shape), texts.encode(encode), encode.each(fillers[:1])]
    return "objectarray", [list(array.shape), encode.each(values)]


def _are_one_missing_value(values: Any) -> bool:
    kinds = {kind.__name__ for kind in set(map(type, values))}
    return all(values != values) if kinds == {"float"} else kinds in (set(), {"NoneType"}, {"NAType"})


def _decode_texts(payload: Any, decode: Decoder) -> Any:
    shape, texts, filler = payload
    return Texts.decode(texts, decode).to_objects(*decode.each(filler)).reshape(shape)


def _decode_strings(payload: Any, decode: Decoder) -> Any:
    options = dict(zip(["na_object"], decode.each(payload[1])))
    return as_array(payload[0], decode).astype(import_module("numpy.dtypes").StringDType(**options))


def _encode_masked(array: Any, encode: Encoder) -> tuple[str, Any]:
    return "maskedarray", encode.each([array.data, import_module("numpy.ma").getmaskarray(array)])


def _encode_tensor(tensor: Any, encode: Encoder) -> tuple[str, Any]:
    try:
        array = tensor.numpy()
    except (RuntimeError, TypeError) as error:  # it has gradients, is on a GPU, or has a type that NumPy lacks
        raise SerializationError(f"This tensor cannot be sent: pass `.detach().cpu().float()`. {error}") from error
    return "tensor", encode(array)


def _encode_sparse(matrix: Any, encode: Encoder) -> tuple[str, Any]:
    name = next(base.__name__ for base in type(matrix).__mro__ if base.__name__ in _SPARSE_CLASSES)
    if matrix.format == "coo":
        positions = getattr(matrix, "coords", None) or (matrix.row, matrix.col)
    else:
        positions = (matrix.indices, matrix.indptr)
    return "sparse", [name, encode(matrix.shape), encode.each([matrix.data, *positions])]


def _decode_sparse(payload: Any, decode: Decoder) -> Any:
    name, shape, arrays = payload
    if name not in _SPARSE_CLASSES:
        raise ValueError("unknown kind of sparse matrix")
    kind = getattr(import_module("scipy.sparse"), name)
    data, *positions = (as_array(tree, decode) for tree in arrays)
    if name.startswith("coo"):
        return kind((data, tuple(positions)), shape=decode(shape))
    matrix = kind((data, *positions), shape=decode(shape))
    # SciPy's C code trusts these, and its own check passes over a matrix that claims to be empty.
    if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
        raise ValueError("the matrix's rows overlap")
    matrix.check_format(full_check=True)
    return matrix


ENCODERS: dict[str, Callable[[Any, Encoder], tuple[str, Any] | None]] = {
    "numpy.ndarray": _encode_array,
    "numpy.MaskedArray": _encode_masked,
    "numpy.generic": lambda value, encode: ("scalar", encode(import_module("numpy").asarray(value))),
    "torch.Tensor": _encode_tensor,
    **{f"scipy.{name}": _encode_sparse for name in _SPARSE_CLASSES},
}

DECODERS: dict[str, Callable[[Any, Decoder], Any]] = {
    "array": _decode_array,
    "transposed": lambda payload, decode: as_array(payload, decode).T,
    "objectarray": lambda payload, decode: objects(decode.each(payload[1])).reshape(payload[0]),
    "textarray": _decode_texts,
    "stringarray": _decode_strings,
    "maskedarray": lambda payload, decode: import_module("numpy.ma").array(
        as_array(payload[0], decode), mask=as_array(payload[1], decode)
    ),
    "scalar": lambda payload, decode: as_array(payload, decode)[()],
    "tensor": lambda payload, decode: import_module("torch").from_numpy(as_array(payload, decode)),
    "sparse": _decode_sparse,
}
