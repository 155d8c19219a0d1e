"""The codec's tags for Pillow and matplotlib. They carry raw pixels, so no file parser reads them."""

from __future__ import annotations

import binascii
from importlib import import_module
from typing import TYPE_CHECKING, Any, Callable

from .standard import to_base64

if TYPE_CHECKING:
    from . import Decoder, Encoder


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
    "PIL.Image": _encode_image,
    "matplotlib.Figure": _encode_figure,
}

DECODERS: dict[str, Callable[[Any, Decoder], Any]] = {
    "image": _decode_image,
}
