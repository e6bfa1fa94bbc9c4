import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from jaxcil.data import from_memory
from jaxcil.data.decode import decode, decode_picture, open_header
from jaxcil.encoders.views import View
from jaxcil.errors import UnreadableError
from tests import tiny

RAMP = np.linspace(0, 1, 64 * 48).reshape(48, 64)
COLOURS = np.dstack([RAMP, RAMP[::-1], RAMP[:, ::-1] / 2])


def saved(image, kind="PNG", **options):
    content = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(content, kind, **options)
    return content.getvalue()


def shown(image, kind="PNG", **options):
    return np.asarray(decode(image if isinstance(image, bytes) else saved(image, kind, **options), "x"))


def assert_shows(pixels, shares, within=1):
    assert np.abs(pixels - 255 * np.atleast_3d(shares)).max() <= within


def deep_png(values):
    """Pillow writes no 16-bit colour."""
    height, width, channels = values.shape
    header = struct.pack(">IIBB3x", width, height, 16, {2: 4, 3: 2, 4: 6}[channels])
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = (b"IHDR" + header, b"IDAT" + rows, b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(f">I{len(chunk)}sI", len(chunk) - 4, chunk, zlib.crc32(chunk)) for chunk in chunks
    )


def directory(fields, order="<"):
    """The start of a TIFF file or an EXIF block. A field is its tag, type, count and four bytes."""
    head = {"<": b"II", ">": b"MM"}[order] + struct.pack(order + "HIH", 42, 8, len(fields))
    return head + b"".join(struct.pack(order + "HHI4s", *field) for field in sorted(fields)) + bytes(4)


def deep_tiff(values, order, compressed):
    (height, width, _), strip = values.shape, values.astype(order + "u2").tobytes()
    strip = zlib.compress(strip) if compressed else strip
    tags = {256: width, 257: height, 258: 16, 259: 8 if compressed else 1, 262: 2, 273: 110, 277: 3, 279: len(strip)}
    return directory([(tag, 3, 1, struct.pack(order + "H", value)) for tag, value in tags.items()], order) + strip


def test_pictures_decode_as_a_viewer_shows_them():
    exif = Image.Exif()
    exif[0x0112] = 6  # Turn clockwise to display.
    deep = Image.fromarray(np.uint16([[0, 32896, 65535]]))
    frames = [Image.new("RGB", (1, 1), colour) for colour in ("red", "blue")]
    assert shown(Image.fromarray(np.uint8([[10, 20]])), exif=exif)[..., 0].tolist() == [[10], [20]]
    assert shown(deep)[0, :, 0].tolist() == [0, 128, 255]
    assert shown(deep, transparency=0)[0, :, 0].tolist() == [255, 128, 255]
    assert shown(Image.fromarray(np.float32([[0, 0.2, 1]])), "TIFF")[0, :, 0].tolist() == [0, 51, 255]
    assert shown(Image.new("RGBA", (1, 1), (0, 0, 0, 0))).tolist() == [[[255, 255, 255]]]
    assert shown(Image.new("CMYK", (1, 1), (255, 0, 0, 0)), "TIFF").tolist() == [[[0, 255, 255]]]
    assert shown(frames[0], "GIF", save_all=True, append_images=frames[1:]).tolist() == [[[255, 0, 0]]]


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_any_usual_depth_in_a_16_bit_file_fills_the_range(bits):
    white = 2**bits - 1
    grey, colours = ((shares * white).round().astype(np.uint16) for shares in (RAMP, COLOURS))
    for kind in ("PNG", "TIFF", "PPM", "JPEG2000"):
        assert_shows(shown(grey, kind), RAMP)
    assert_shows(shown(grey.astype(np.int32), "TIFF"), RAMP)
    for opaque in (np.full_like(grey, white), np.full_like(grey, 65535)):
        assert_shows(shown(deep_png(np.dstack([grey, opaque]))), RAMP)
        assert_shows(shown(deep_png(np.dstack([colours, opaque]))), COLOURS)
    tiffs = [deep_tiff(colours, order, compressed) for order in "<>" for compressed in (False, True)]
    for content in (deep_png(colours), *tiffs, b"P6 64 48 65535\n" + colours.astype(">u2").tobytes()):
        assert_shows(shown(content), COLOURS)


def test_a_stuck_pixel_does_not_set_the_depth():
    values = (RAMP * 4095).round().astype(np.uint16)
    values[-1, -1] = 65535
    assert_shows(shown(values), RAMP)


def test_a_dark_16_bit_picture_stays_dark_if_anything_shows_that_it_is():
    dark = RAMP / 10
    for factor in (256, 257):
        assert_shows(shown((dark * 255).round().astype(np.uint16) * factor), dark)
        assert_shows(shown(deep_png((COLOURS * 25).round() * factor)), COLOURS * 25 / 255)
    assert_shows(shown((dark * 65535).astype(np.uint16), icc_profile=b"any"), dark)
    assert_shows(shown((dark * 65535).astype(np.uint16)), 4 * dark)  # Nothing does, so it is taken for 14 bits.


@pytest.mark.parametrize(
    ("black", "white", "expected"),
    [
        (-0.02, 1.02, (1.04 * RAMP - 0.02).clip(0, 1)),
        (0.2, 0.6, 0.2 + 0.4 * RAMP),
        (-0.5, 1, 0.25 + 0.75 * RAMP),
        (0, 127.5, RAMP / 2),
        *((*ends, RAMP) for ends in [(-30, -5), (0, 1.5), (0, 1e-3), (280, 310), (-1000, 3000)]),
    ],
)
def test_floats_get_a_customary_range_or_their_own(black, white, expected):
    values = (black + (white - black) * RAMP).astype(np.float32)
    assert_shows(shown(values, "TIFF"), expected)
    gaps = np.float32([np.nan, -np.inf, -3.4e38, -9999] * 16)
    assert_shows(shown(np.vstack([values, gaps]), "TIFF")[:-1], expected)
    values[-1, -1] = 1e9
    assert_shows(shown(values, "TIFF")[:-1], expected[:-1])


def test_signed_and_blank_pictures():
    assert_shows(shown((4000 * RAMP - 1000).astype(np.int32), "TIFF"), RAMP)
    assert_shows(shown((1e9 * RAMP).astype(np.int32), "TIFF"), RAMP)
    for value in (0, np.nan, -7):
        assert not shown(np.full((2, 2), value, np.float32), "TIFF").any()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("order", "<>")
def test_the_orientation_is_read_whatever_else_is_wrong(kind, order):
    def exif(*fields):
        return b"Exif\0\0" + directory(fields, order)

    stored, six = (np.rot90(RAMP) * 255).astype(np.uint8), (274, 3, 1, struct.pack(order + "H", 6))
    others = [(282, 2, 3, b"72"), (271, 11, 1, b"\0\0\xc0?"), (271, 2, 900, b"\x7f" * 4), (34665, 2, 2, b"x")]
    blocks = [*(exif(six, other) for other in others), exif(six, others[0])[:-12], exif((274, 2, 2, b"6"))]
    for block in (*blocks, exif((274, 4, 1, struct.pack(order + "I", 6)))):
        content = saved(stored, kind, exif=block, quality=95)
        assert_shows(shown(content), RAMP, within=6)
        assert_shows(np.asarray(decode_picture(Image.open(io.BytesIO(content)), "x")), RAMP, within=6)
    for block in (b"Exif\0\0nonsense", exif(six)[:12], exif((274, 3, 1, b"\x63\x63")), exif((274, 3, 0, b""))):
        assert_shows(shown(stored, kind, exif=block, quality=95), np.rot90(RAMP), within=6)


def test_all_eight_orientations_in_exif_and_xmp():
    a = np.uint8([[0, 50, 100], [150, 200, 250]])
    upright = [a, a[:, ::-1], a[::-1, ::-1], a[::-1], a.T, a.T[:, ::-1], a.T[::-1, ::-1], a.T[::-1]]
    for number, expected in enumerate(upright, start=1):
        (exif := Image.Exif())[274] = number
        (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", f'<x tiff:Orientation="{number}"/>')
        for pixels in (shown(a, exif=exif), shown(a, "TIFF", exif=exif), shown(a, pnginfo=text)):
            assert pixels[..., 0].tolist() == expected.tolist()


@pytest.mark.parametrize(("kind", "mode"), [("PNG", "RGBA"), ("PNG", "LA"), ("TIFF", "RGBA"), ("GIF", "RGBA")])
@pytest.mark.parametrize(("ink", "backdrop"), [(255, 0), (230, 0), (150, 255), (0, 255)])
def test_a_drawing_shows_on_its_backdrop(kind, mode, ink, backdrop):
    drawing = Image.new("RGBA", (4, 1), (255, 255, 255, 0))
    drawing.putpixel((0, 0), (ink, ink, ink, 255))
    assert shown(drawing.convert(mode), kind)[0, :, 0].tolist() == [ink, backdrop, backdrop, backdrop]


def test_a_cut_out_with_light_and_dark_parts_is_over_white():
    assert shown(np.uint8([[[255, 255], [0, 255], [0, 51], [0, 0]]]))[0, :, 0].tolist() == [255, 0, 204, 255]


def test_heavy_metadata_is_read_up_to_its_limit():
    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", " " * 20_000_000, zip=True)
    assert shown(np.uint8([[7]]), pnginfo=text, icc_profile=bytes(5_000_000)).tolist() == [[[7, 7, 7]]]
    with pytest.raises(UnreadableError, match="more than 64 MB of metadata"):
        shown(np.uint8([[7]]), icc_profile=bytes(2**26 + 1000))
    with pytest.raises(ValueError, match="too large"):  # The rest of the program keeps Pillow's own limit.
        Image.open(io.BytesIO(saved(np.uint8([[7]]), pnginfo=text)))


def test_heavy_metadata_may_follow_the_pixels_and_still_turns_them():
    chunk = b"iTXtXML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b'<x tiff:Orientation="3"/>' + b" " * 2_000_000)
    plain = saved(np.uint8([[1, 2]]))
    content = plain[:-12] + struct.pack(f">I{len(chunk)}sI", len(chunk) - 4, chunk, zlib.crc32(chunk)) + plain[-12:]
    for example in from_memory([content, Image.open(io.BytesIO(content))] * 4):
        assert np.asarray(example.load())[..., 0].tolist() == [[2, 1]]


def test_a_plain_png_gives_its_pixels_or_a_named_fault():
    pixels = (COLOURS * 255).astype(np.uint8)
    content = saved(pixels)
    assert shown(content).tolist() == shown(pixels, dpi=(72, 72)).tolist() == pixels.tolist()
    for at in (19, 42):  # In the width, and in the header of the packed pixels.
        with pytest.raises(UnreadableError, match=r"^x "):
            shown(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])


def test_an_empty_crop_is_named():
    assert from_memory(Image.new("RGB", (4, 4)).crop((2, 0, 2, 4)))[0].fault == "image 0 has no pixels: it is 0 by 4."


def test_a_truncated_image_is_named():
    with pytest.raises(UnreadableError, match=r"half\.png cannot be decoded"):
        decode(tiny.png(tiny.picture((9, 9, 9), np.random.default_rng(0)))[:500], "half.png")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_the_pixel_limit_is_above_any_camera_and_needs_only_the_header():
    def claiming(width, height):
        content = tiny.png(Image.new("L", (1, 1)))
        header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
        return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]

    assert open_header(claiming(23_200, 17_400), "x").width == 23_200
    for side in (23_000, 900_000):
        with pytest.raises(UnreadableError, match="more than 500 million pixels"):
            open_header(claiming(side, side), "x")
    with pytest.raises(Image.DecompressionBombError):  # The rest of the program keeps Pillow's own limit.
        Image.open(io.BytesIO(claiming(23_200, 17_400)))


def test_a_picture_above_pillows_own_limit_can_be_cropped(monkeypatch):
    content, view = saved(np.full((40, 900), 7, np.uint8)), View(8, 8, (0.5,) * 3, (0.5,) * 3)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert (view.fixed(decode(content, "x")) == 7).all() and Image.MAX_IMAGE_PIXELS == 10


def test_a_file_that_changes_after_listing_is_not_taken_for_the_old_one(tmp_path):
    Image.new("L", (1, 1), 0).save(tmp_path / "x.png")
    (example,) = from_memory([tmp_path / "x.png"])
    Image.new("L", (1, 1), 9).save(tmp_path / "x.png")
    with pytest.raises(UnreadableError, match="changed"):
        example.load()


def test_real_files_of_one_picture_agree(shared):
    """Each group holds one picture in several formats, depths or orientations."""
    folder = shared / "odd-images"
    assert [example.load().mode for example in from_memory(folder)] == ["RGB"] * 227
    pillow = ["hopper[._][!g]*", "pil_sample_*", "iss634*", "transparent.*"]
    for pattern in [*(f"pillow/{name}" for name in pillow), "exif/Portrait*", "bmpsuite/rgb*", "pngsuite/tb?n[23]*"]:
        pictures = [np.asarray(e.load().resize((16, 16)), float) for e in from_memory(sorted(folder.glob(pattern)))]
        assert len(pictures) > 1, pattern
        assert max(np.abs(picture - pictures[0]).mean() for picture in pictures) < 6, pattern
