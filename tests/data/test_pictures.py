"""Orientation, depth and the kinds of picture file, as cameras and scanners save them."""

import io
import struct
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from data.inputs import encoded, epochs, picture, records
from mxnet import recordio
from mxnet.base import MXNetError
from PIL import Image, ImageOps

HEADER = recordio.IRHeader(0, 0, 0, 0)


def turned(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(picture(), kind, exif=exif)


def unpacked(file, flag):
    return recordio.unpack_img(recordio.pack(HEADER, file), flag)[1]


def assert_close(found, expected):
    np.testing.assert_allclose(found.astype(int), np.asarray(expected), atol=4)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_who_applies_an_exif_orientation(kind, orientation):
    file = turned(kind, orientation)
    stored = Image.open(io.BytesIO(file))
    upright = ImageOps.exif_transpose(stored)
    assert_close(unpacked(file, 1)[:, :, ::-1], upright)
    assert_close(unpacked(file, 0), upright.convert("L"))
    assert_close(unpacked(file, -1)[:, :, ::-1], stored)
    assert_close(unpacked(file, 129)[:, :, ::-1], stored)
    assert_close(mx.image.imdecode(file).asnumpy(), stored)
    expected = np.asarray(upright if kind == "JPEG" else stored).transpose(2, 0, 1)
    options = {"path_imgrec": records([file], [[2, 5, 0, 0, 0, 1, 1]]), "data_shape": expected.shape, "batch_size": 1}
    assert_close(epochs(mx.io.ImageRecordIter(label_width=7, **options))[0][0], expected)
    assert_close(epochs(mx.io.ImageDetRecordIter(**options))[0][0], expected)


@pytest.mark.parametrize("orientation", [3, 6])
def test_imdecode_turns_a_jpeg_that_does_not_start_with_jfif(orientation):
    file = turned("JPEG", orientation)
    stored = Image.open(io.BytesIO(file))
    upright = ImageOps.exif_transpose(stored)
    jfif_end = 4 + int.from_bytes(file[4:6])
    exif_end = jfif_end + 2 + int.from_bytes(file[jfif_end + 2 : jfif_end + 4])
    jfif, exif, rest = file[2:jfif_end], file[jfif_end:exif_end], file[exif_end:]
    for headers in exif, exif + jfif:
        Path("a.jpg").write_bytes(camera := file[:2] + headers + rest)
        assert_close(mx.image.imdecode(camera).asnumpy(), upright)
        assert_close(mx.image.imread("a.jpg", 0).asnumpy()[:, :, 0], upright.convert("L"))
        assert_close(mx.image.imdecode(camera, 129).asnumpy(), stored)


@pytest.mark.parametrize("interlace", [False, True])
def test_a_gif_gives_its_first_frame(interlace):
    later = [Image.fromarray(picture(1))]
    file = encoded(picture(), "GIF", interlace=interlace, save_all=True, append_images=later)
    np.testing.assert_array_equal(mx.image.imdecode(file).asnumpy(), Image.open(io.BytesIO(file)).convert("RGB"))
    with pytest.raises(MXNetError, match="damaged"):
        mx.image.imdecode(encoded(picture(), "GIF")[:-60])


def test_the_older_imdecode_gives_planes_with_blue_first():
    planes = picture().transpose(2, 0, 1)[::-1].astype("float32")
    np.testing.assert_array_equal(mx.nd.imdecode(encoded(picture())).asnumpy(), planes, strict=True)
    batch = mx.nd.zeros((2, 3, 5, 3))
    mx.nd.imdecode(encoded(picture()), (1, 2, 4, 7), batch, 1, mean=mx.nd.ones((3, 5, 3)))
    np.testing.assert_array_equal(batch.asnumpy(), [np.zeros((3, 5, 3)), planes[:, 2:7, 1:4] - 1])
    with pytest.raises(MXNetError, match="not inside a picture of 26x20"):
        mx.nd.imdecode(encoded(picture()), (0, 0, 27, 5))


@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 3), (5, 7, 4)])
@pytest.mark.parametrize("dtype", ["<u2", ">u2"])
def test_a_png_keeps_sixteen_bits(shape, dtype):
    depth = np.random.RandomState(0).randint(1 << 16, size=shape).astype(dtype)
    record = recordio.pack_img(HEADER, depth, 3, ".png")
    found = recordio.unpack_img(record)[1]
    assert found.dtype == np.uint16
    np.testing.assert_array_equal(found, depth)
    colours = np.dstack([depth] * 3) if depth.ndim == 2 else depth[:, :, :3]
    np.testing.assert_array_equal(recordio.unpack_img(record, 3)[1], colours)
    np.testing.assert_array_equal(recordio.unpack_img(record, 1)[1], colours >> 8)
    if depth.ndim == 2:
        np.testing.assert_array_equal(Image.open(io.BytesIO(recordio.unpack(record)[1])), depth)


@pytest.mark.parametrize("compression", [None, "tiff_lzw", "tiff_adobe_deflate", "packbits"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "1", "CMYK", "P"])
def test_tiff(mode, compression):
    Image.fromarray(picture()).convert(mode).save("a.tif", compression=compression)
    np.testing.assert_allclose(
        mx.image.imread("a.tif").asnumpy().astype(int), Image.open("a.tif").convert("RGB"), atol=mode == "CMYK"
    )


@pytest.mark.parametrize("compression", [None, "tiff_lzw", "jpeg"])
def test_a_tiff_in_ycbcr(compression):
    Image.fromarray(picture()).convert("YCbCr").save("a.tif", compression=compression)
    expected = Image.open("a.tif") if compression == "jpeg" else Image.fromarray(picture())
    assert_close(mx.image.imread("a.tif").asnumpy(), expected.convert("RGB"))


def small_tiff(order, rows, bits, width, photometric, palette=(), sample_format=1):
    """A file with these rows of packed samples."""
    strip = bytes(byte for row in rows for byte in row)
    tags = {256: width, 257: len(rows), 258: bits, 259: 1, 262: photometric, 273: 8, 278: len(rows), 279: len(strip)}
    tags[339] = sample_format
    entries = [struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items()]
    if palette:
        entries.append(struct.pack(f"{order}HHII", 320, 3, len(palette), 8 + len(strip)))
    body = strip + struct.pack(f"{order}{len(palette)}H", *palette)
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return header + body + struct.pack(f"{order}H", len(entries)) + b"".join(entries) + bytes(4)


@pytest.mark.parametrize("order", "<>")
def test_a_tiff_with_four_bits(order):
    rows, levels = [[0x01, 0xF0], [0x73, 0x20]], np.array([[0, 1, 15], [7, 3, 2]])
    np.testing.assert_array_equal(unpacked(small_tiff(order, rows, 4, 3, 1), 0), levels * 17)
    colours = np.random.RandomState(0).randint(256, size=(16, 3))
    for scale in 257, 1:
        file = small_tiff(order, rows, 4, 3, 3, list(colours.T.ravel() * scale))
        np.testing.assert_array_equal(mx.image.imdecode(file).asnumpy(), colours[levels])
    with pytest.raises(MXNetError, match="palette has 6 values, but needs 48"):
        mx.image.imdecode(small_tiff(order, rows, 4, 3, 3, [0] * 6))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("dtype", "levels"),
    # The levels of the first two are MXNet's.
    [("i1", [255, 0, 100]), ("i2", [255, 0, 0]), ("f8", [0, 0, 255]), *((name, None) for name in ("i4", "i8", "u4"))],
)
def test_a_tiff_with_signed_or_wide_samples(order, dtype, levels):
    values = np.array([[-1, 0, 100]]).astype(dtype)
    rows = [values.astype(order + dtype).tobytes()]
    file = small_tiff(order, rows, 8 * values.itemsize, 3, 1, sample_format=1 + "uif".index(dtype[0]))
    np.testing.assert_array_equal(unpacked(file, -1), values, strict=True)
    if levels:
        assert mx.image.imdecode(file, 0).asnumpy().ravel().tolist() == levels
    else:
        with pytest.raises(MXNetError, match="no scale of brightness"):
            mx.image.imdecode(file)


#: Byte-aligned rows, several strips, the lowest bit first, and zero for white.
@pytest.mark.parametrize("tags", [{}, {292: 4}, {278: 7}, {266: 2}, {262: 0}])
def test_a_tiff_in_group_3_fax_code(tags):
    ink = picture(0, 20, 300)[:, :, 0] > 128
    ink[3], ink[4] = False, True
    file = encoded(ink, "TIFF", compression="group3", tiffinfo=tags)
    np.testing.assert_array_equal(unpacked(file, 0), Image.open(io.BytesIO(file)).convert("L"))
    with pytest.raises(MXNetError, match="damaged"):
        unpacked(file[:20] + bytes(40) + file[60:], 0)
    with pytest.raises(MXNetError, match="two-dimensional"):
        unpacked(encoded(ink, "TIFF", compression="group3", tiffinfo={292: 1}), 0)


def test_a_tiff_keeps_real_samples():
    heights = np.random.RandomState(0).normal(size=(5, 7)).astype("float32")
    np.testing.assert_array_equal(unpacked(encoded(heights, "TIFF"), -1), heights, strict=True)


def test_a_tiff_keeps_sixteen_bits():
    depth = np.random.RandomState(0).randint(1 << 16, size=(5, 7)).astype("uint16")
    np.testing.assert_array_equal(unpacked(encoded(depth, "TIFF"), -1), depth)


JPEGS = [
    {},
    {"progressive": True},
    {"subsampling": 0, "optimize": True},
    {"restart_marker_rows": 1},
    {"restart_marker_blocks": 2},
    {"restart_marker_rows": 2},
    {"restart_marker_rows": 1, "progressive": True},
]


@pytest.mark.parametrize("options", JPEGS)
@pytest.mark.parametrize("flag", [0, 1])
def test_a_jpeg_may_lack_its_end_marker_and_nothing_else(options, flag):
    for seed in range(6):
        pixels = picture(seed, 20 + 7 * seed, 33)
        file = encoded(pixels if seed % 3 else pixels[:, :, 0], "JPEG", **options)
        whole = mx.image.imdecode(file, flag).asnumpy()
        for short in file[:-1], file[:-2], file[:-2] + bytes(100):
            np.testing.assert_array_equal(mx.image.imdecode(short, flag).asnumpy(), whole)
        for length in range(2, len(file) - 2):
            try:
                found = mx.image.imdecode(file[:length], flag).asnumpy()
            except MXNetError:
                continue
            np.testing.assert_array_equal(found, whole, f"{length} of {len(file)} bytes")
