"""Pictures come out in sRGB, or are refused with a reason."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin, features

from stillhouse.data.picture_files import read_picture

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
D50 = (0.9642, 1, 0.8249)
P3 = [(0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)]
ADOBE = [(0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446)]
BT709 = [(0.4361, 0.2225, 0.0139), (0.3851, 0.7169, 0.0971), (0.1431, 0.0606, 0.7141)]


def fixed(*numbers):
    return b"".join(struct.pack(">i", round(n * 65536)) for n in numbers)


def profile(space, tags, kind=b"mntr", connection=b"XYZ "):
    tags = {b"wtpt": b"XYZ \0\0\0\0" + fixed(*D50)} | tags
    table, body, start = b"", b"", 132 + 12 * len(tags)
    for name, data in tags.items():
        table += name + struct.pack(">II", start + len(body), len(data))
        body += data + bytes(-len(data) % 4)
    head = struct.pack(">I4xI", start + len(body), 0x02100000) + kind + space + connection
    head = ((head + bytes(12) + b"acsp").ljust(68, b"\0") + fixed(*D50)).ljust(128, b"\0")
    return head + struct.pack(">I", len(tags)) + table + body


def curve(gamma):
    """A plain power, or for None the curve of sRGB."""
    if gamma:
        return b"para" + bytes(8) + fixed(gamma)
    return b"para\0\0\0\0\0\3\0\0" + fixed(2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)


def rgb(columns, gamma, **more):
    tags = {name.encode(): data for name, data in more.items()}
    for name, column in zip((b"r", b"g", b"b"), columns, strict=True):
        tags |= {name + b"XYZ": b"XYZ \0\0\0\0" + fixed(*column), name + b"TRC": curve(gamma)}
    return profile(b"RGB ", tags)


def grey_press():
    """A press on which any ink but black is invisible, and lightness falls in step with black."""
    identity = bytes(range(256))
    table = b"mft1\0\0\0\0\4\3\2\0" + fixed(*np.eye(3).ravel()) + identity * 4
    table += bytes([255, 128, 128, 0, 128, 128]) * 8 + identity * 3
    return profile(b"CMYK", {b"A2B0": table}, b"prtr", b"Lab ")


def chunks(**data):
    info = PngImagePlugin.PngInfo()
    for name, value in data.items():
        info.add(name.encode(), value)
    return {"pnginfo": info}


def icc(data):
    return {"icc_profile": data}


LINEAR, LINEAR_GREY = icc(rgb(BT709, 1)), icc(profile(b"GRAY", {b"kTRC": curve(1)}))
P3_CHRM = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)


@pytest.fixture
def read(tmp_path):
    def saved_and_read(image, suffix, options):
        image.save(path := tmp_path / f"a.{suffix}", **options)
        return read_picture(path, 8, pad=False).pixels

    return saved_and_read


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "options", "expected"),
    [
        *[("RGB", (128,) * 3, suffix, LINEAR, 188) for suffix in ("png", "jpg", "tif", "webp")],
        ("P", (128,) * 3, "png", LINEAR, 188),
        ("RGBA", (128,) * 4, "png", LINEAR, 221),  # halfway from 188 to white
        ("L", 128, "jpg", LINEAR_GREY, 188),
        ("LA", (128, 128), "png", LINEAR_GREY, 221),
        ("I;16", 32768, "png", LINEAR_GREY, 188),
        ("I;16", 100, "png", LINEAR_GREY, 5),  # which 8 bits would round to black
        ("F", 0.5, "tif", LINEAR_GREY, 188),
        ("RGB", (234, 51, 35), "png", icc(rgb(P3, None)), (255, 0, 0)),
        ("RGB", (200, 100, 50), "png", icc(rgb(P3, None)), (215, 93, 31)),
        ("RGB", (200, 100, 50), "png", icc(rgb(ADOBE, 563 / 256)), (227, 100, 42)),
        ("CMYK", (255, 0, 0, 127), "tif", icc(grey_press()), 119),  # a lightness of 50
        ("RGB", (128,) * 3, "png", chunks(gAMA=struct.pack(">I", 100_000)), 188),
        ("I;16", 32768, "png", chunks(gAMA=struct.pack(">I", 100_000)), 188),
        ("RGB", (200, 100, 50), "png", chunks(cHRM=P3_CHRM), (215, 93, 31)),
        ("RGB", (200, 100, 50), "png", chunks(cICP=bytes([12, 13, 0, 1])) | LINEAR, (215, 93, 31)),
    ],
)
def test_stated_colours_become_srgb(read, mode, colour, suffix, options, expected):
    pixel = read(Image.new(mode, (9, 9), colour), suffix, options)[:, 4, 4]
    assert pixel.tolist() == pytest.approx(np.broadcast_to(expected, 3), abs=1)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P"])
def test_an_srgb_tag_changes_nothing(read, mode):
    noise = np.random.default_rng(0).integers(0, 256, (8, 8, 4), np.uint8)
    image = Image.fromarray(noise).convert(mode)
    tags = [chunks(gAMA=struct.pack(">I", 45455)), chunks(cICP=bytes([1, 13, 0, 1]))]
    for options in (icc(SRGB), icc(rgb(BT709, None)), *tags):
        assert read(image, "png", options).equal(read(image, "png", {}))


@pytest.mark.parametrize(
    ("mode", "suffix", "options", "reason"),
    [
        ("RGB", "jpg", icc(b"not a profile"), "profile is broken"),
        ("RGB", "png", icc(SRGB[:200]), "profile is broken"),
        ("RGB", "png", LINEAR_GREY, "pixels are RGB, but"),
        ("CMYK", "jpg", icc(SRGB), "pixels are CMYK, but"),
        ("RGB", "png", chunks(cICP=bytes([9, 16, 0, 1])), r"HDR \(PQ\)"),
        ("RGB", "jpg", icc(rgb(P3, 1, cicp=b"cicp\0\0\0\0\x09\x12\0\1")), r"HDR \(HLG\)"),
    ],
)
def test_colours_that_cannot_be_converted_are_refused(read, mode, suffix, options, reason):
    with pytest.raises(ValueError, match=reason):
        read(Image.new(mode, (9, 9)), suffix, options)


def test_a_profile_that_cannot_be_unpacked_is_refused(tmp_path):
    Image.new("RGB", (1, 1)).save(path := tmp_path / "a.png")
    data, chunk = path.read_bytes(), b"iCCPname\0\0not deflated"
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    path.write_bytes(data[:33] + chunk + data[33:])
    with pytest.raises(ValueError, match="profile is broken"):
        read_picture(path, 8, False)


@pytest.mark.skipif("avif" not in features.get_supported(), reason="needs Pillow with AVIF")
def test_an_avif_is_read_by_its_colour_box(read, tmp_path):
    assert read(Image.new("RGB", (9, 9), (128,) * 3), "avif", {}).unique().tolist() == [128]
    head, tag, rest = (path := tmp_path / "a.avif").read_bytes().partition(b"nclx")
    path.write_bytes(head + tag + struct.pack(">HH", 1, 8) + rest[4:])
    assert read_picture(path, 8, False).pixels.unique().tolist() == [188]
    path.write_bytes(head + tag + struct.pack(">HH", 9, 16) + rest[4:])
    with pytest.raises(ValueError, match="HDR"):
        read_picture(path, 8, False)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [13_000, 50_000])
def test_a_huge_picture_is_refused_from_its_header(tmp_path, side):
    Image.new("RGB", (1, 1)).save(path := tmp_path / "a.png")
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(ValueError, match="limit of 120 megapixels"):
        read_picture(path, 8, False)


def test_strips_join_up_and_the_crop_is_told(tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 256, (32, 8, 4), np.uint8)
    Image.fromarray(noise).save(path := tmp_path / "a.png", **LINEAR)
    whole = read_picture(path, 32, pad=True)
    monkeypatch.setattr("stillhouse.data.picture_files._STRIP_PIXELS", 40)
    assert read_picture(path, 32, pad=True).pixels.equal(whole.pixels)
    assert (whole.cropped, read_picture(path, 8, pad=False).cropped) == (0, 0.75)
