"""Every accepted form of image, converted to one: an upright, 8-bit RGB Pillow image."""

from __future__ import annotations

import io
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin

from ..errors import InputError, one_line
from ..geometry import Size
from .image_files import check_size, is_16_bit_colour, load, open_image, read_16_bit_colour
from .pixels import Conversion

ImageLike = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | NDArray[Any]

_EXIF_ROTATIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""What makes an image upright, for each value of its EXIF orientation tag."""
_SWAP_WIDTH_AND_HEIGHT = {_EXIF_ROTATIONS[tag] for tag in (5, 6, 7, 8)}
_MIN_REDUCED_PIXELS = 4_000_000  # A smaller file always gives exactly the result of its array.
_DL_CUDA, _DL_CUDA_MANAGED = 2, 13  # DLPack's device types.


class Header(NamedTuple):
    """What a file says of its image before any pixel is decoded."""

    size: tuple[int, int]
    """Width and height of the pixels as they are stored."""
    rotation: Image.Transpose | None
    """The EXIF rotation, which may also be a flip."""

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.size[::-1] if self.rotation in _SWAP_WIDTH_AND_HEIGHT else self.size


MaxReduction = Callable[[Header], float]
"""For a file with this header: the largest divisor of its width and height that leaves enough detail."""


class StoredImage(NamedTuple):
    """RGB pixels as a file holds them, and the EXIF rotation that a viewer would apply."""

    pixels: Image.Image
    rotation: Image.Transpose | None
    name: str
    """What error messages call the image."""
    reduction: int = 1
    """What the file's width and height were divided by."""

    def upright(self) -> Image.Image:
        """With the rotation applied. ImageOps.exif_transpose also rewrites the other tags, and fails on odd ones."""
        if self.rotation is None:
            return self.pixels
        with _decoding(self.name):
            return _without_metadata(self.pixels.transpose(self.rotation))

    def unrotated(self) -> Image.Image:
        """With the rotation dropped."""
        with _decoding(self.name):
            return _without_metadata(self.pixels.copy())


def _without_metadata(copy: Image.Image) -> Image.Image:
    copy.info = {}  # Otherwise `read_image` would find the EXIF rotation there, and apply it.
    return copy


def read_image(image: ImageLike, channel_order: str = "rgb") -> Image.Image:
    """Decode and check an image. The result may be the caller's own object, so do not draw on it.

    `channel_order` describes arrays. Files and Pillow images state their own.
    """
    _check_channel_order(channel_order)
    if isinstance(image, np.ndarray):
        return _from_array(_check_values(check_array(image, channel_order)), channel_order)
    if isinstance(image, Image.Image):
        return _decode(image, "the image").upright()
    if isinstance(image, bytes | bytearray | memoryview):
        return _decode(io.BytesIO(image), "the image data").upright()
    if isinstance(image, str | os.PathLike):
        return read_stored(image).upright()
    if on_gpu(image):
        raise InputError('only backend="tensorrt" reads an image on the GPU; choose it, or copy the image to NumPy')
    raise InputError(
        f"an image must be a path, encoded bytes, a PIL image or a NumPy array, not {type(image).__name__}"
    )


def read_reduced(image: ImageLike, channel_order: str, max_reduction: Callable[[Size], float]) -> tuple[ImageLike, int]:
    """Decode a file as `read_stored` does, and return it upright with its reduction. Any other image comes back with 1.

    `max_reduction` takes the upright size.
    """
    _check_channel_order(channel_order)
    if isinstance(image, bytes | bytearray | memoryview):
        stored = _decode(io.BytesIO(image), "the image data", lambda header: max_reduction(header.upright_size))
    elif isinstance(image, str | os.PathLike):
        stored = read_stored(image, lambda header: max_reduction(header.upright_size))
    else:
        return image, 1
    return stored.upright(), stored.reduction


def read_stored(path: str | os.PathLike[str], max_reduction: MaxReduction | None = None) -> StoredImage:
    """Decode a file without applying its EXIF rotation.

    With `max_reduction`, a large JPEG may be decoded at 1/2, 1/4 or 1/8 of its size, which is several times as fast.
    """
    with _open_file(path) as (file, name):
        return _decode(file, name, max_reduction)


def read_header(path: str | os.PathLike[str]) -> Header:
    """A file's size and EXIF rotation, without decoding it."""
    with _open_file(path) as (file, name), _decoding(name):
        image = open_image(file, name)
        if image.format == "PNG" and not _has_exif_chunk(file):  # Pillow would decode it all to look for one.
            image.info.setdefault("exif", None)
        # Pillow rotates a TIFF itself, and its size is already the upright one.
        return Header(image.size, None if image.format == "TIFF" else _exif_rotation(image))


def _has_exif_chunk(png: IO[bytes]) -> bool:
    """Whether a PNG has an EXIF chunk, or a text chunk with EXIF or XMP in it. Either may come after the pixels."""
    png.seek(8)
    while len(head := png.read(8)) == 8:
        length, chunk_type = int.from_bytes(head[:4]), head[4:]
        end = png.tell() + length + 4  # A checksum follows the data.
        is_text = chunk_type in (b"tEXt", b"zTXt", b"iTXt")
        if chunk_type == b"eXIf" or (is_text and png.read(4) in (b"Raw ", b"XML:", b"exif")):
            return True
        png.seek(end)
    return False


@contextmanager
def _open_file(path: str | os.PathLike[str]) -> Iterator[tuple[IO[bytes], str]]:
    """A seekable file, and its name for error messages."""
    name = f"image {os.fspath(path)[:300]!r}"
    try:
        file = open(path, "rb")  # noqa: SIM115
    except (OSError, ValueError) as error:
        raise InputError(f"cannot open {name}: {one_line(error)}; check the path") from error
    with file:
        yield file if file.seekable() else io.BytesIO(file.read()), name


def snapshot(image: Any) -> Any:
    """A copy of the image as it is now. A source of frames may go on to refill its buffer, or close its file."""
    if isinstance(image, np.ndarray):
        return image.copy()
    if isinstance(image, Image.Image):
        return read_image(image).copy()
    return bytes(image) if isinstance(image, bytearray | memoryview) else image


def on_gpu(image: Any) -> bool:
    if hasattr(image, "__dlpack_device__"):
        return image.__dlpack_device__()[0] in (_DL_CUDA, _DL_CUDA_MANAGED)
    return hasattr(image, "__cuda_array_interface__")


def _decode(source: IO[bytes] | Image.Image, name: str, max_reduction: MaxReduction | None = None) -> StoredImage:
    with _decoding(name):
        if isinstance(source, ImageFile.ImageFile) and source.fp and is_16_bit_colour(source) and source.tell() == 0:
            source = source.fp  # Pillow would decode it to 8 bits, so read its file again.
        if isinstance(source, Image.Image):
            image, pixels_16_bit = source, None
            check_size(image.width, image.height, name)
        else:
            image = open_image(source, name)
            pixels_16_bit = read_16_bit_colour(image, source, name) if is_16_bit_colour(image) else None
        reduction = 1 if max_reduction is None else _reduce_while_decoding(image, max_reduction)
        # A TIFF's fourth channel is often infrared, though it is tagged as alpha.
        is_alpha = image.format != "TIFF"
        if pixels_16_bit is None:
            pixels = _to_rgb(load(image), is_alpha)
        else:
            pixels = _from_array(pixels_16_bit, "rgb", is_alpha)
        return StoredImage(pixels, _exif_rotation(image), name, reduction)


def _reduce_while_decoding(image: Image.Image, max_reduction: MaxReduction) -> int:
    width, height = image.size
    if isinstance(image, JpegImagePlugin.JpegImageFile) and width * height >= _MIN_REDUCED_PIXELS:
        limit = max_reduction(Header(image.size, _exif_rotation(image)))
        # Only a divisor of both sides keeps every pixel's place exact, whatever the EXIF rotation.
        divisor = max(each for each in (1, 2, 4, 8) if each <= max(limit, 1) and width % each == height % each == 0)
        image.draft(None, (width // divisor, height // divisor))
    return width // image.width


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    """Turn whatever Pillow raises into an `InputError` that names the image."""
    try:
        yield
    except InputError:
        raise
    except MemoryError:
        raise InputError(
            f"there is not enough memory to decode {name}; allow more memory, or reduce it or cut it into tiles"
        ) from None
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} is too large ({one_line(error)}); reduce it or cut it into tiles") from error
    except Exception as error:  # Pillow's decoders raise a dozen unrelated types on a damaged file.
        raise InputError(f"{name} is cut short or damaged ({one_line(error)}); get a whole copy") from error


def _exif_rotation(image: Image.Image) -> Image.Transpose | None:
    try:
        return _EXIF_ROTATIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, struct.error):  # Viewers show an image with unreadable EXIF as it is stored.
        return None


def _to_rgb(image: Image.Image, is_alpha: bool) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255.
        return _from_array(np.asarray(image)[..., None], "rgb")
    if image.has_transparency_data:
        if image.mode != "RGBA":
            image = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
        if image.getchannel("A").getextrema() != (255, 255):
            return _from_array(np.asarray(image), "rgb", is_alpha)
    return image if image.mode == "RGB" else image.convert("RGB")


def _check_channel_order(channel_order: str) -> None:
    if channel_order not in ("rgb", "bgr"):
        raise InputError(f"channel_order must be 'rgb' or 'bgr', not {channel_order!r}")


def check_array(pixels: NDArray[Any], channel_order: str) -> NDArray[Any]:
    """All the checks that need not read its values. The result is an (H, W, channels) view."""
    _check_channel_order(channel_order)
    shape = pixels.shape
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4):
        hint = "; for channels first, pass array.transpose(1, 2, 0)" if len(shape) == 3 and shape[0] <= 4 else ""
        raise InputError(f"an image array must have shape (H, W) or (H, W, 1, 3 or 4 channels), not {shape}{hint}")
    check_size(shape[1], shape[0], "the image array")
    if pixels.dtype.kind not in "bf" and (pixels.dtype.kind != "u" or pixels.dtype.itemsize > 2):
        raise InputError(f"an image array of {pixels.dtype} has no known range; convert it to uint8 or uint16")
    return pixels


def _check_values(pixels: NDArray[Any]) -> NDArray[Any]:
    if pixels.dtype.kind == "f":
        low, high = pixels[..., :3].min(), pixels[..., :3].max()
        if not (low >= -1e-3 and high <= 1 + 1e-3):  # Written so that NaN fails.
            raise InputError(
                f"a float image must lie in 0 to 1, not {low:g} to {high:g}; scale it, or convert it to uint8"
            )
    return pixels


def _from_array(pixels: NDArray[Any], channel_order: str, is_alpha: bool = False) -> Image.Image:
    colours = Conversion.of(pixels, is_alpha).apply(pixels)
    if colours.shape[2] == 1:
        return Image.fromarray(colours[..., 0]).convert("RGB")
    size = colours.shape[1], colours.shape[0]
    return Image.frombytes("RGB", size, np.ascontiguousarray(colours).data, "raw", channel_order.upper())
