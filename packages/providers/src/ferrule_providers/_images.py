"""Scales and encodes an image so that every provider takes it."""

from __future__ import annotations

import weakref
import zlib
from base64 import b64decode, b64encode
from functools import lru_cache
from importlib.util import find_spec
from io import BytesIO
from typing import TYPE_CHECKING, Any

from ferrule.errors import ConfigurationError

if TYPE_CHECKING:
    from PIL.Image import Image

LONGEST_SIDE = 2000  # Anthropic's limit in a request with many images; the others scale down to about this
# Bedrock takes 3.75 MB an image, but each is sent again at every step, and whole requests are limited to 20 MB.
LARGEST_LOSSLESS = 1_000_000
_JPEG_QUALITY = 85  # at which 2,000 by 2,000 pixels of noise are 3 MB
_SIGNATURES = {b"\xff\xd8": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}
_ACCEPTED_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_ORIENTATION = 0x0112

# PIL images cannot be hashed, and can be drawn on: each entry lives as long as its image, and has its checksum.
_encoded: dict[int, tuple[object, str]] = {}


def image_url(image: Any) -> str:
    """A PIL image, a file's bytes or a data URL as a data URL within the limits. A link stays as it is."""
    if isinstance(image, str) and image.startswith(("data:", "http://", "https://")):
        header, _, data = image.partition(";base64,")
        return (header.startswith("data:image/") and _refitted(b64decode(data))) or image
    if isinstance(image, bytes):
        return _refitted(image) or _data_url(image)
    if not hasattr(image, "getpalette"):
        raise ConfigurationError(f"An image must be a PIL image, a file's bytes or a URL, not {type(image).__name__}.")
    key, checksum = id(image), (image.size, image.mode, image.getpalette(), zlib.crc32(image.tobytes()))
    if key not in _encoded:
        weakref.finalize(image, _encoded.pop, key, None)
    elif _encoded[key][0] == checksum:
        return _encoded[key][1]
    _encoded[key] = checksum, _data_url(_fitted(image))
    return _encoded[key][1]


def _refitted(file: bytes) -> str | None:
    """None if the file can go as it is, or if Pillow is not there to read it: then the provider is the judge."""
    if not find_spec("PIL"):
        return None
    from PIL import Image

    try:
        with Image.open(BytesIO(file)) as image:
            small = max(image.size) <= LONGEST_SIDE and len(file) <= LARGEST_LOSSLESS
            turned = "exif" in image.info and image.getexif().get(_ORIENTATION, 1) != 1
            return None if small and not turned and image.format in _ACCEPTED_FORMATS else _fitted_file(file)
    except Image.DecompressionBombError as error:
        raise ConfigurationError(f"An image is too large to read ({error}): scale it down.") from error
    except OSError:
        return None


@lru_cache(maxsize=32)
def _fitted_file(file: bytes) -> str:
    from PIL import Image

    with Image.open(BytesIO(file)) as image:
        return _data_url(_fitted(image))


def _fitted(original: Image) -> bytes:
    """PNG, which keeps text sharp, unless that is large. Only the pixels decide, so a resume sends the same."""
    from PIL import Image, ImageOps

    image = _with_eight_bits(ImageOps.exif_transpose(original))
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.LANCZOS)
    image.save(file := BytesIO(), "PNG")
    if file.tell() > LARGEST_LOSSLESS:
        on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        on_white.convert("RGB").save(file := BytesIO(), "JPEG", quality=_JPEG_QUALITY)
    return file.getvalue()


def _with_eight_bits(image: Image) -> Image:
    if image.mode.startswith(("I", "F")):  # `convert` would clip these to white, or round fractions to black
        image = image.convert("F")
        brightest: Any = image.getextrema()[1]
        scale = 255 / brightest if brightest > 255 or 0 < brightest <= 1 else 1
        return image.point(lambda value: value * scale).convert("L")
    if image.mode in ("L", "RGB", "RGBA"):
        return image
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def _data_url(file: bytes) -> str:
    kind = next((name for signature, name in _SIGNATURES.items() if file.startswith(signature)), "png")
    return f"data:image/{kind};base64,{b64encode(file).decode('ascii')}"
