"""Using another library's GPU image in place, through DLPack or `__cuda_array_interface__`."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..inputs.images import check_array
from ..inputs.pixels import MAX_SAMPLES_PER_SIDE, choose_background, sample_steps
from .device import Device, Work
from .device_image import DeviceImage, Pixels
from .driver import LEGACY_STREAM
from .memory import DeviceArray


class _DLTensor(ctypes.Structure):
    """DLPack's `DLTensor`, with which the struct in a capsule starts."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_DL_CUDA = 2
_DL_UINT8 = [1, 8, 1, 0]  # Unsigned, 8 bits, and one lane as a little-endian uint16.
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _ForeignArray(NamedTuple):
    owner: object
    pointer: int
    is_uint8: bool
    shape: Sequence[int]
    strides: Sequence[int] | None
    """None if it is C-contiguous. DLPack counts elements and the other protocol bytes, which is the same for uint8."""


def borrow(device: Device, image: Any, channel_order: str) -> DeviceImage:
    """Check an image on the GPU, and view it as RGB without a copy."""
    with device.working() as work:
        array = _from_dlpack(work, image) if hasattr(image, "__dlpack__") else _from_array_interface(work, image)
        if not array.is_uint8:
            raise InputError("an image on the GPU must be uint8; scale it to 0 to 255 and convert it there")
        stand_in = np.broadcast_to(np.uint8(0), array.shape)  # It takes no memory, and gets the host's shape checks.
        height, width, channels = check_array(stand_in, channel_order).shape
        if not work.cuda.holds(array.pointer):
            raise _other_gpu_error(work)
    strides = array.strides or (width * channels, channels, 1)
    row_stride, pixel_stride = strides[:2]
    channel_stride = strides[2] if channels > 1 else 0
    pixels = Pixels(array.pointer, (row_stride, pixel_stride, channel_stride), (width, height), array.owner)
    if channels == 4:
        _refuse_transparency(device, pixels)
    if channel_order == "bgr":  # Start at the third channel, and read backwards.
        red = pixels.pointer + 2 * channel_stride
        pixels = replace(pixels, pointer=red, strides=(row_stride, pixel_stride, -channel_stride))
    return DeviceImage(device, pixels)


def _other_gpu_error(work: Work) -> InputError:
    return InputError(f"the image is not on GPU {work.cuda.device}, as the Refiner is; move it, or set device=")


def _from_dlpack(work: Work, image: Any) -> _ForeignArray:
    kind, number = image.__dlpack_device__()
    if kind == _DL_CUDA and number != work.cuda.device:  # PyTorch would refuse the export with an error of its own.
        raise _other_gpu_error(work)
    # The image's library makes our stream wait for any work that is still writing the image.
    capsule = image.__dlpack__(stream=work.stream)
    tensor = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    return _ForeignArray(
        owner=capsule,
        pointer=tensor.data + tensor.byte_offset,
        is_uint8=list(tensor.dtype) == _DL_UINT8,
        shape=tensor.shape[: tensor.ndim],
        strides=tensor.strides[: tensor.ndim] if tensor.strides else None,
    )


def _from_array_interface(work: Work, image: Any) -> _ForeignArray:
    interface = image.__cuda_array_interface__
    # No stream should mean that the array is ready, but pycuda never names one, and before version 3 nobody could.
    work.cuda.order_after(work.stream, interface.get("stream") or LEGACY_STREAM)
    return _ForeignArray(
        owner=image,
        pointer=interface["data"][0],
        is_uint8=np.dtype(interface["typestr"]) == np.uint8,
        shape=interface["shape"],
        strides=interface.get("strides"),
    )


def _refuse_transparency(device: Device, pixels: Pixels) -> None:
    """The kernels ignore alpha. Sample the same grid of pixels as the host, and refuse what it would blend."""
    (row_stride, pixel_stride, channel_stride), (width, height) = pixels.strides, pixels.size
    row_step, column_step = sample_steps((height, width))
    grid_strides = (row_stride * row_step, pixel_stride * column_step, channel_stride)
    columns, rows = math.ceil(width / column_step), math.ceil(height / row_step)

    def cut_grid(first_channel: int) -> DeviceArray:
        """Three channels of the grid's pixels, as the kernel always reads three."""
        grid = Pixels(pixels.pointer + first_channel * channel_stride, grid_strides, (columns, rows), pixels.owner)
        whole, unreduced = np.array([[0, 0, columns, rows]]), np.ones((1, 2), np.int64)
        return DeviceImage(device, grid).tiles(whole, unreduced, MAX_SAMPLES_PER_SIDE)

    first_three, last_three = (each[0, :rows, :columns] for each in device.download([cut_grid(0), cut_grid(1)]))
    if choose_background(np.dstack([first_three, last_three[..., 2]])) is not None:
        raise InputError(
            "an image on the GPU must not be transparent; copy it to NumPy, or pass image[..., :3] to ignore its alpha"
        )
