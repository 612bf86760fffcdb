"""Decode an image file into a greyscale array."""

import io
import struct

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from knncore._utils.imports import IMPORT_LOCK
from knncore._utils.progress import reserve_memory
from knncore._utils.types import Images
from knncore.errors import InputError
from knncore.io.files import READ_ERRORS, InputFile

MAX_PIXELS = 60_000_000
PILLOW_FORMATS: tuple[str, ...] = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF")
IMAGE_SUFFIXES: tuple[str, ...] = (
    ".png",
    ".jpg",
    ".jpeg",
    ".bmp",
    ".gif",
    ".webp",
    ".tif",
    ".tiff",
    ".pgm",
    ".pbm",
)
IMAGE_SUFFIXES += (".ppm", ".avif", ".heic", ".heif")
PEAK_BYTES_PER_PIXEL = 9  # during decoding and conversion


def decode_image(file: InputFile, max_side: int, *, reserved_bytes: int = 0) -> Images:
    """Decode `file` into an opaque uint8 image (h, w) with sides of at most `max_side`.

    The EXIF orientation is applied. `reserved_bytes` is the memory that the caller already holds.
    """
    size_error = InputError(
        f"{file.path} has more than {MAX_PIXELS // 10**6} megapixels. Crop or resize it."
    )
    reserve_memory(reserved_bytes + file.size)
    content, mode, formats = file.read(), "L", PILLOW_FORMATS
    if content[4:8] == b"ftyp" and b"avi" not in content[8:12]:  # HEIC, the iPhone's format
        with IMPORT_LOCK:
            from pillow_heif import register_heif_opener

        register_heif_opener()
        formats = (*PILLOW_FORMATS, "HEIF")
    try:
        # Reads only the header.
        image: Image.Image = Image.open(io.BytesIO(content), formats=formats)
        if image.width * image.height > MAX_PIXELS:
            raise size_error
        scale = min(max_side / max(image.size), 1)
        image.draft(mode, (max(int(image.width * scale), 1), max(int(image.height * scale), 1)))
        reserve_memory(
            reserved_bytes + file.size + PEAK_BYTES_PER_PIXEL * image.width * image.height
        )
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I") or image.mode == "F":  # more than 8 bits
            values = np.asarray(image.convert("F").reduce(max(int(1 / scale) // 2, 1)))
            white_level = next((level for level in (1, 255) if values.max() <= level), 65535)
            image = Image.fromarray(
                np.rint(values.clip(0, white_level) * (255 / white_level)).astype(np.uint8)
            )
        target_mode = "RGBA" if image.has_transparency_data else mode
        image = image if image.mode == target_mode else image.convert(target_mode)
        image.thumbnail((max_side, max_side), Image.Resampling.BOX, reducing_gap=None)
        return np.asarray(_remove_transparency(image).convert(mode))
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        raise size_error from None
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError(
            f"{file.path} is not a picture in a supported format. Save it as PNG or JPEG."
        ) from None
    except (*READ_ERRORS, ValueError, SyntaxError, TypeError, struct.error):
        raise InputError(f"{file.path} is truncated or corrupt. Save the image again.") from None


def _remove_transparency(image: Image.Image) -> Image.Image:
    """Composite an RGBA `image` onto a uniform background.

    Use its own background level if it has one, black if its visible pixels are light, else white.
    """
    if image.mode != "RGBA":
        return image
    alpha = np.asarray(image.getchannel("A"))
    visible_pixels = np.asarray(image.convert("L"))[alpha > alpha.max() // 2]
    dark, median, light = (
        np.percentile(visible_pixels, [0.2, 50, 99.8]) if visible_pixels.size else (0, 0, 0)
    )
    has_background = light - dark > 100 and visible_pixels.size > alpha.size / 3
    background_level = int(median) if has_background else 0 if median > 150 else 255
    return Image.alpha_composite(
        Image.new("RGBA", image.size, (*[background_level] * 3, 255)), image
    )
