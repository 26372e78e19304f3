"""The forms of BMP, PNM, GIF, WebP and TIFF give the pixels that Pillow finds in them."""

import io
import struct

import mxnet as mx
import numpy as np
import pytest
from data.inputs import picture
from mxnet import recordio
from mxnet.base import MXNetError
from PIL import Image

PALETTE = bytes(np.random.RandomState(0).randint(0, 256, 64, "uint8"))


def saved(mode, kind, **options):
    Image.fromarray(picture(width=27)).convert(mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def bmp(width, height, bits, compression, table, pixels):
    colours = len(table) // 4 if bits <= 8 else 0
    info = struct.pack("<I2i2H6I", 40, width, height, 1, bits, compression, len(pixels), 0, 0, colours, 0) + table
    return b"BM" + struct.pack("<3I", 14 + len(info) + len(pixels), 0, 14 + len(info)) + info + pixels


def offset_gif():
    file = bytearray(saved("P", "GIF"))
    frame = file.index(b",\0\0\0\0\x1b\0")
    file[6:10] = struct.pack("<2H", 32, 24)
    file[frame + 1 : frame + 5] = struct.pack("<2H", 3, 2)
    return bytes(file)


FILES = {
    **{
        f"{kind} {mode}": saved(mode, kind)
        for kind in ("BMP", "TIFF", "PNG")
        for mode in ("1", "L", "P", "RGB", "RGBA")
    },
    **{f"PPM {mode}": saved(mode, "PPM") for mode in ("1", "L", "RGB")},
    "WebP": saved("RGB", "WEBP", lossless=True),
    "WebP with alpha": saved("RGBA", "WEBP", lossless=True),
    "TIFF in CMYK": saved("CMYK", "TIFF", compression="tiff_lzw"),
    "TIFF in Group 4": saved("1", "TIFF", compression="group4"),
    "BigTIFF": saved("RGB", "TIFF", big_tiff=True),
    "BMP from the top": bmp(1, -2, 24, 0, b"", b"abc\0def\0"),
    "BMP of OS/2": b"BM" + struct.pack("<4I4H", 40, 0, 32, 12, 3, 2, 1, 1) + b"abcxyz\xa0\0\0\0\x60\0\0\0",
    "BMP 4 bits": bmp(3, 2, 4, 0, PALETTE, b"\x12\x30\0\0\xfe\xd0\0\0"),
    "BMP 555": bmp(2, 1, 16, 0, b"", b"\x1f\x02\xe3\x7c"),
    "BMP 565": bmp(2, 1, 16, 3, struct.pack("<3I", 0xF800, 0x7E0, 0x1F), b"\x1f\x02\xe3\xfc"),
    "BMP RLE8": bmp(5, 2, 8, 1, PALETTE, b"\2\7\0\3\1\2\3\0\0\0\3\4\0\0\0\1"),
    "BMP RLE4": bmp(7, 2, 4, 2, PALETTE, b"\3\x78\0\4\x12\x34\0\0\7\x45\0\0\0\1"),
    "P1": b"P1 # a comment\n3 2\n010\n1 1 0",
    "P2": b"P2\r\n# a comment\r\n2 2\r\n15\r\n0 5\r\n10 15",
    "P3": b"P3 1 2 255 1 2 3 40 50 60\n",
    "P5 that starts with a blank": b"P5 2 1 100\n\n ",
}


def unpacked(file):
    return recordio.unpack_img(recordio.pack(recordio.IRHeader(0, 0, 0, 0), file), -1)[1]


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_its_pixels(name):
    expected = np.asarray(Image.open(io.BytesIO(FILES[name])).convert("RGB"))
    # Pillow rounds down where it widens five or six bits.
    np.testing.assert_allclose(mx.image.imdecode(FILES[name]).asnumpy().astype(int), expected, atol=int(" 5" in name))


def test_wide_samples_and_labelled_headers():
    assert unpacked(b"P5 2 1 65535\n\1\2\3\4").tolist() == [[0x102, 0x304]]
    assert unpacked(b"P2 2 1 1023 1023 341").tolist() == [[65535, 21845]]
    pam = b"P7\nWIDTH 1\nHEIGHT 1\nDEPTH 4\nMAXVAL 255\nTUPLTYPE RGB_ALPHA\nENDHDR\n\1\2\3\4"
    assert unpacked(pam).tolist() == [[[3, 2, 1, 4]]]


def test_the_frame_of_a_gif_lies_where_it_says():
    found = unpacked(offset_gif())
    np.testing.assert_array_equal(found[2:22, 3:30], unpacked(saved("P", "GIF")))
    assert found.shape == (24, 32, 4) and np.count_nonzero(found[:, :, 3]) == 20 * 27


@pytest.mark.parametrize("name", [name for name in FILES if name.startswith(("BMP", "PPM", "P1", "P3"))])
def test_a_damaged_file_gives_a_result_or_a_plain_error(name):
    whole = np.frombuffer(FILES[name], "uint8")
    with pytest.raises(MXNetError, match="cut short"):
        mx.image.imdecode(FILES[name][:-5])
    rng = np.random.RandomState(0)
    for _ in range(40):
        changed = whole.copy()
        changed[rng.randint(min(len(whole), 54)) if rng.rand() < 0.7 else rng.randint(len(whole))] = rng.randint(256)
        try:
            mx.image.imdecode(changed.tobytes())
        except MXNetError as error:
            assert "worth reporting" not in str(error)
