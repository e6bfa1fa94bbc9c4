import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from jaxcil.data import from_memory
from jaxcil.data.decode import decode, open_header
from jaxcil.errors import UnreadableError
from tests import tiny


def shown(image, kind="PNG", **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return np.asarray(decode(content.getvalue(), "x"))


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
