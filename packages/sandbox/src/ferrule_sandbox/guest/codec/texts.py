"""Many strings as three buffers, laid out as Arrow does, which NumPy alone can also read and write."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from . import Decoder, Encoder


class Texts(NamedTuple):
    """String `n` is the UTF-8 in `data[offsets[n]:offsets[n + 1]]`, unless it is `missing[n]`."""

    data: Any
    offsets: Any
    missing: Any

    @classmethod
    def from_objects(cls, values: Any, missing: Any) -> Texts:
        numpy = import_module("numpy")
        encoded = [text.encode("utf-8", "surrogatepass") for text in values[~missing]]
        lengths = numpy.zeros(len(values) + 1, "<i8")
        lengths[1:][~missing] = numpy.fromiter(map(len, encoded), "<i8", len(encoded))
        return cls(b"".join(encoded), lengths.cumsum(), missing)

    @classmethod
    def from_arrow(cls, chunked: Any) -> Texts:
        numpy = import_module("numpy")
        chunked = chunked.cast("large_string")
        array = chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks()
        if not len(array):
            return cls.from_objects(numpy.empty(0, object), numpy.empty(0, bool))
        _, offsets, data = array.buffers()
        offsets = numpy.frombuffer(offsets, "<i8", len(array) + 1, 8 * array.offset)
        start, end = offsets[0], offsets[-1]
        missing = array.is_null().to_numpy(zero_copy_only=False)
        return cls(memoryview(data or b"")[start:end], offsets - start if start else offsets, missing)

    @classmethod
    def decode(cls, payload: Any, decode: Decoder) -> Texts:
        numpy = import_module("numpy")
        data, offsets, missing = map(decode.buffer, payload)
        offsets, missing = numpy.frombuffer(offsets, "<i8"), numpy.frombuffer(missing, bool)
        spans_data = len(offsets) == len(missing) + 1 and offsets[0] == 0 and offsets[-1] == len(data)
        if not spans_data or (offsets[1:] < offsets[:-1]).any():
            raise ValueError("the strings' offsets do not fit their data")
        return cls(data, offsets, missing)

    def encode(self, encode: Encoder) -> list[Any]:
        return [encode.buffer(part) for part in (self.data, self.offsets.view("uint8").data, self.missing.tobytes())]

    def to_objects(self, filler: Any = None) -> Any:
        data, bounds = bytes(self.data), self.offsets.tolist()
        texts = (data[start:end].decode("utf-8", "surrogatepass") for start, end in zip(bounds, bounds[1:]))
        values = import_module("numpy").fromiter(texts, object, len(self.missing))
        values[self.missing] = filler
        return values

    def to_arrow(self) -> Any:
        pyarrow = import_module("pyarrow")
        present = import_module("numpy").packbits(~self.missing, bitorder="little")
        buffers = [pyarrow.py_buffer(part) for part in (present, self.offsets, self.data)]
        array = pyarrow.Array.from_buffers(pyarrow.large_string(), len(self.missing), buffers)
        array.validate(full=True)
        return array
