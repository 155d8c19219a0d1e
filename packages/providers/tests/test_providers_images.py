import gc
from base64 import b64decode, b64encode
from io import BytesIO
from random import Random

import pytest

from ferrule.models import ChatMessage, MessageRole
from ferrule_providers import _images, as_turns

Image = pytest.importorskip("PIL.Image")


def url_of(image):
    (turn,) = as_turns([ChatMessage.of(MessageRole.USER, "", [image])])
    return turn.parts[0]["image_url"]["url"]


def sent(image):
    header, _, data = url_of(image).partition(";base64,")
    opened = Image.open(BytesIO(b64decode(data)))
    assert header == f"data:image/{opened.format.lower()}"
    return opened


def file_of(image, kind, **options):
    image.save(file := BytesIO(), kind, **options)
    return file.getvalue()


def noise(mode, side):
    return Image.frombytes(mode, (side, side), Random(0).randbytes(side * side * len(mode)))


def test_the_worst_photo_is_within_bedrocks_limit():
    assert len(url_of(noise("RGB", 2000))) * 3 / 4 < 3_750_000


@pytest.mark.parametrize("form", ["image", "bytes", "url"])
def test_a_large_image_is_scaled_and_a_drawing_stays_lossless(form):
    image = Image.new("RGB", (9000, 90), "red")
    file = file_of(image, "PNG")
    fitted = sent({"image": image, "bytes": file, "url": f"data:image/png;base64,{b64encode(file).decode()}"}[form])
    assert (fitted.format, fitted.size, fitted.getpixel((5, 5))) == ("PNG", (2000, 20), (255, 0, 0))
    assert image.size == (9000, 90)


def test_a_file_is_encoded_again_only_if_it_must_be():
    photo = file_of(noise("RGB", 20), "JPEG")
    assert url_of(photo).endswith(b64encode(photo).decode())
    assert sent(file_of(noise("RGB", 20), "BMP")).format == "PNG"


@pytest.mark.parametrize("opened", [False, True])
def test_a_photo_that_was_taken_sideways_is_upright(opened):
    exif = Image.Exif()
    exif[0x0112] = 6
    file = file_of(Image.new("RGB", (40, 20)), "JPEG", exif=exif)
    assert sent(Image.open(BytesIO(file)) if opened else file).size == (20, 40)


def test_what_is_transparent_in_a_photo_becomes_white():
    image = noise("RGBA", 800)
    image.paste((0, 0, 0, 0), (0, 0, 100, 100))
    fitted = sent(image)
    assert (fitted.format, fitted.getpixel((5, 5))) == ("JPEG", (255, 255, 255))


@pytest.mark.parametrize(("mode", "brightest"), [("I;16", 60000), ("I", 60000), ("F", 1.0), ("F", 255.0)])
def test_deep_images_keep_their_shades(mode, brightest):
    image = Image.new(mode, (3, 1))
    image.putdata([0, type(brightest)(brightest / 2), brightest])
    assert list(sent(image).tobytes()) == pytest.approx([0, 127, 255], abs=1)


@pytest.mark.parametrize("mode", ["1", "P", "LA", "CMYK", "YCbCr", "HSV"])
def test_every_mode_can_be_sent(mode):
    assert sent(Image.new("RGB", (2, 2), "white").convert(mode)).convert("L").getpixel((0, 0)) == 255


def test_an_image_is_encoded_once_until_it_changes_and_is_then_let_go():
    image = Image.new("RGB", (2, 2))
    assert url_of(image) is url_of(image)
    image.putpixel((0, 0), (1, 2, 3))
    assert sent(image).getpixel((0, 0)) == (1, 2, 3)
    key = id(image)
    del image
    gc.collect()
    assert key not in _images._encoded
