"""Small pictures in many formats and modes, by name."""

import io
import struct
import zlib

import cv2
import numpy as np
from PIL import Image

RANDOM = np.random.default_rng(0)
RGBA = RANDOM.integers(256, size=(37, 50, 4), dtype=np.uint8)
RGBA[:4] = RGBA[:4, :, :1]  # some true greys
DEEP = RANDOM.integers(2**16, size=(37, 50, 4), dtype=np.uint16)
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def saved(kind, mode="RGB", **options):
    picture = Image.fromarray(RGBA)
    picture = picture.convert(mode) if "A" in mode else picture.convert("RGB").convert(mode)
    if mode == "CMYK":
        picture = Image.frombytes(mode, picture.size, RGBA.tobytes())
    picture.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def by_opencv(suffix, pixels):
    return cv2.imencode(suffix, pixels)[1].tobytes()


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags.tobytes()


def with_segment(jpeg, payload):
    return jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(payload) + 2) + payload + jpeg[2:]


def chunk(kind, payload):
    body = kind + payload
    return struct.pack(">I", len(payload)) + body + struct.pack(">I", zlib.crc32(body))


def with_chunk(png, kind, payload):
    return png[:33] + chunk(kind, payload) + png[33:]


def netpbm(kind, maximum):
    values = DEEP[..., : 3 if kind in (3, 6) else 1].astype(int) % (maximum + 1)
    header = b"P%d\n# made here\n50 37\n%d\n" % (kind, maximum)
    if kind < 5:
        return header + " ".join(map(str, values.ravel())).encode() + b"\n"
    return header + values.astype(">u2" if maximum > 255 else "u1").tobytes()


def bmp_of_16_bits(masks=None):
    extra = struct.pack("<3I", *masks) if masks else b""
    pixels = DEEP[..., 0].astype("<u2").tobytes()
    header = struct.pack("<IiiHHI20x", 40, 50, 37, 1, 16, 3 if masks else 0) + extra
    start = 14 + len(header)
    return b"BM" + struct.pack("<I4xI", start + len(pixels), start) + header + pixels


def samples():
    modes = {
        "JPEG": "L RGB CMYK",
        "PNG": "1 L LA P RGB RGBA",
        "BMP": "1 L P RGB RGBA",
        "TIFF": "1 L LA P RGB RGBA CMYK",
        "WEBP": "L RGB RGBA",
        "JPEG2000": "L RGB RGBA",
        "GIF": "L P",
        "PPM": "1 L RGB",
    }
    found = {f"{kind} {mode}": saved(kind, mode) for kind in modes for mode in modes[kind].split()}
    jpeg, png = found["JPEG RGB"], found["PNG RGB"]
    progressive = saved("JPEG", progressive=True)
    found |= {
        "JPEG 4:4:4": saved("JPEG", subsampling=0),
        "JPEG 4:2:2": saved("JPEG", subsampling=1),
        "JPEG progressive": progressive,
        "JPEG of RGB": saved("JPEG", keep_rgb=True),
        "JPEG with a tail": jpeg + b"more",
        "JPEG XMP": with_segment(jpeg, b"http://ns.adobe.com/xap/1.0/\0" + XMP),
        "JPEG EXIF after XMP": with_segment(saved("JPEG", exif=exif(3)), b"http://x\0" + XMP),
        "JPEG EXIF of noise": with_segment(jpeg, b"Exif\0\0" + bytes(range(40))),
        "JPEG EXIF of two bytes": with_segment(jpeg, b"Exif\0\0II"),
        "JPEG cut: no end": jpeg[:-2],
        "JPEG cut: short": jpeg[:-500],
        "JPEG cut: progressive": progressive[:-20],
        "PNG 4 bits": saved("PNG", "P", bits=4),
        "PNG clear index": saved("PNG", "P", transparency=3),
        "PNG clear indices": saved("PNG", "P", transparency=bytes(range(200))),
        "PNG clear grey": saved("PNG", "L", transparency=int(RGBA[0, 0, 0])),
        "PNG clear colour": saved("PNG", transparency=tuple(RGBA[9, 9, :3].tolist())),
        "PNG gamma": with_chunk(png, b"gAMA", struct.pack(">I", 45455)),
        "PNG gamma 1": with_chunk(png, b"gAMA", struct.pack(">I", 100000)),
        "PNG gamma, palette": with_chunk(found["PNG P"], b"gAMA", struct.pack(">I", 55555)),
        "PNG sRGB": with_chunk(png, b"sRGB", b"\0"),
        "PNG XMP": with_chunk(png, b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + XMP),
        "TIFF LZW": saved("TIFF", compression="tiff_lzw"),
        "TIFF XMP": saved("TIFF", tiffinfo={700: XMP}),
        "WEBP lossless": saved("WEBP", "RGBA", lossless=True),
        "GIF clear index": saved("GIF", "P", transparency=3),
        "BMP 555": bmp_of_16_bits(),
        "BMP 565": bmp_of_16_bits((0xF800, 0x7E0, 0x1F)),
        "BMP with masks": by_opencv(".bmp", RGBA),
        "SUN": by_opencv(".ras", RGBA[..., :3]),
    }
    for turn in range(9):
        found[f"JPEG turn {turn}"] = saved("JPEG", exif=exif(turn))
    found["TIFF turn 3"] = saved("TIFF", exif=exif(3))
    for kind in "PNG", "WEBP":
        for turn in 3, 6:
            found[f"{kind} turn {turn}"] = saved(kind, exif=exif(turn))
    found["16 bits x 1.jp2"] = by_opencv(".jp2", DEEP[..., 0])
    for suffix in ".png", ".tif":
        for channels in 1, 3, 4:
            found[f"16 bits x {channels}{suffix}"] = by_opencv(suffix, DEEP[..., :channels])
    for kind in 2, 3, 5, 6:
        for maximum in 20, 255, 1000, 65535:
            found[f"P{kind} to {maximum}"] = netpbm(kind, maximum)
    return found
