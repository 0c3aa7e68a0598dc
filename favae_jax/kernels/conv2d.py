"""Convolutions of images in the layout (batch, height, width, channel).

A kernel is as wide as its stride, with no padding, or two pixels wider, with a padding of 1. The stride is 1 or 2.
"""

from jax import lax
from jaxtyping import Array, Float

from favae_jax.kernels import conv2d_grouped, conv2d_matmul
from favae_jax.kernels.cpu import conv2d as cpu
from favae_jax.kernels.dispatch import Kernel

LAYOUT = ("NHWC", "HWIO", "NHWC")


def _plain(x: Array, kernel: Array, stride: int, transposed: bool) -> Array:
    strides, padding = (stride, stride), (len(kernel) - stride) // 2
    if transposed:
        edges = [(len(kernel) - 1 - padding,) * 2] * 2
        return lax.conv_transpose(x, kernel, strides, edges, dimension_numbers=LAYOUT, transpose_kernel=True)
    return lax.conv_general_dilated(x, kernel, strides, [(padding, padding)] * 2, dimension_numbers=LAYOUT)


CONV2D = Kernel(
    "conv2d",
    {"plain": _plain, "winograd": cpu.conv, "grouped": conv2d_grouped.conv, "matmul": conv2d_matmul.conv},
    {"cpu": "winograd", "gpu": "grouped", "tpu": "grouped"},
    candidates=("grouped", "matmul"),
)


def conv(
    x: Float[Array, "B H W C"], kernel: Float[Array, "K K C O"], stride: int = 1
) -> Float[Array, "B H/stride W/stride O"]:
    """A convolution in the type of `x`."""
    return CONV2D(x, kernel.astype(x.dtype), stride=stride, transposed=False)


def conv_transpose(
    x: Float[Array, "B H W O"], kernel: Float[Array, "K K C O"], stride: int = 1
) -> Float[Array, "B H*stride W*stride C"]:
    """The transpose of `conv` with the same kernel and stride."""
    return CONV2D(x, kernel.astype(x.dtype), stride=stride, transposed=True)
