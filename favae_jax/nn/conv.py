"""Operations on images in the layout (batch, height, width, channel), each in the form that its backend runs best.

An accelerator gets plain `lax` convolutions. XLA:CPU has no fast kernel for their gradients inside a loop, so there
every convolution is spelled as matrix products.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from favae_jax.nn import winograd
from favae_jax.nn.ops import fence, stored

LAYOUT = ("NHWC", "HWIO", "NHWC")
# With fewer channels than this, a loop over channels is too short to vectorise.
THIN = 8
# A CPU is fastest on parts of a batch whose largest activation has about this many values, which stay in its cache.
CACHED_VALUES = 2**19


def on_cpu() -> bool:
    """Whether the CPU's forms are in use."""
    return jax.default_backend() == "cpu"


def parts_for(size: int, values: int, unit: int = 1) -> int:
    """How many parts, each a multiple of `unit` images, to make of a batch with activations of `values` each."""
    wanted = max(CACHED_VALUES // values, unit)
    part = math.gcd(size, 1 << (wanted.bit_length() - 1))
    return size // part if on_cpu() and size > wanted and part >= max(unit, wanted // 4) else 1


def _pad(x: Array, size: int) -> Array:
    return jnp.pad(x, ((0, 0), (size, size), (size, size), (0, 0)))


def _native(x: Array, kernel: Array, stride: int) -> Array:
    padding = [((len(kernel) - stride) // 2,) * 2] * 2
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=LAYOUT)


def dense(x: Float[Array, "*rest C"], kernel: Float[Array, "C O"]) -> Float[Array, "*rest O"]:
    """A linear map of the channels."""
    return fence(fence(x).reshape(-1, x.shape[-1]) @ kernel).reshape(*x.shape[:-1], -1)


def convolve(x: Float[Array, "B H W C"], kernel: Float[Array, "K K C O"]) -> Float[Array, "B H W O"]:
    """A convolution with a kernel of 1 or 3 that keeps the size."""
    if len(kernel) == 1:
        return dense(x, kernel[0, 0])
    return winograd.convolve(x, kernel, 1) if on_cpu() else _native(x, kernel, 1)


def _halve_blocks(x: Array, kernel: Array) -> Array:
    batch, height, width, channels = x.shape
    blocks = fence(fence(x).reshape(batch, height // 2, 2, width // 2, 2 * channels).swapaxes(2, 3))
    return dense(blocks.reshape(batch, height // 2, width // 2, -1), kernel.reshape(4 * channels, -1))


def _halve_thin(x: Array, kernel: Array) -> Array:
    """Each tap of each channel is a plane, so that loops run along the pixels."""
    batch, height, width, channels = x.shape
    height, width = height // 2, width // 2
    phases = fence(_pad(fence(x), 1)).reshape(batch, height + 1, 2, width + 1, 2, channels)
    phases = stored(phases.transpose(2, 4, 5, 0, 1, 3)).reshape(-1, batch, height + 1, width + 1)
    planes = fence(jnp.stack([phases[:, :, i : i + height, j : j + width] for i in (0, 1) for j in (0, 1)]))
    taps = kernel.reshape(2, 2, 2, 2, -1).swapaxes(1, 2).reshape(16 * channels, -1)
    return fence(planes.reshape(len(taps), -1).T @ taps).reshape(batch, height, width, -1)


def halve(x: Float[Array, "B H W C"], kernel: Float[Array, "K K C O"]) -> Float[Array, "B H/2 W/2 O"]:
    """A convolution of stride 2, with a kernel of 2 and no padding or a kernel of 4 and padding 1."""
    if not on_cpu():
        return _native(x, kernel, 2)
    if len(kernel) == 2:
        return _halve_blocks(x, kernel)
    return _halve_thin(x, kernel) if x.shape[3] < THIN else winograd.convolve(x, kernel, 2)


def double(x: Float[Array, "B H W C"], kernel: Float[Array, "K K O C"]) -> Float[Array, "B 2*H 2*W O"]:
    """The transpose of `halve`."""
    batch, height, width, _ = x.shape
    large = jnp.zeros_like(x, shape=(batch, 2 * height, 2 * width, kernel.shape[2]))
    return jax.vjp(lambda y: halve(y, kernel), large)[1](x)[0]


def boxed(kernel: Float[Array, "3 3 C O"]) -> Float[Array, "4 4 C O"]:
    """The kernel summed over a 2 x 2 box, which folds pooling or repeating pixels into a stride."""
    padded = jnp.pad(kernel, ((1, 1), (1, 1), (0, 0), (0, 0)))
    return padded[1:, 1:] + padded[:-1, 1:] + padded[1:, :-1] + padded[:-1, :-1]


@jax.custom_vjp
def blur(x: Float[Array, "B H W C"]) -> Float[Array, "B H W C"]:
    """The filter [1, 2, 1] / 4 along both axes, with zeros outside."""
    x = fence(_pad(fence(x), 1))
    rows = x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]
    return fence((rows[:, :, :-2] + 2 * rows[:, :, 1:-1] + rows[:, :, 2:]) / 16)


blur.defvjp(lambda x: (blur(x), None), lambda _, grad: (blur(grad),))


def pool(x: Float[Array, "B H W C"], factor: int = 2) -> Float[Array, "B H/factor W/factor C"]:
    """The mean of each block of pixels."""
    batch, height, width, channels = x.shape
    return x.reshape(batch, height // factor, factor, width // factor, factor, channels).mean((2, 4))


def repeat(x: Float[Array, "B H W C"], factor: int = 2) -> Float[Array, "B H*factor W*factor C"]:
    """Each pixel as a block."""
    return x.repeat(factor, 1).repeat(factor, 2)


def shifted(x: Float[Array, "B H W C"], bias: Float[Array, " C"]) -> Float[Array, "B H W C"]:
    """Add a bias to each channel."""
    return x + bias.astype(x.dtype)


def compute_type(precision: str) -> Any:
    """The type that `method.precision` names; `auto` is bfloat16 on an accelerator."""
    return jnp.dtype(precision if precision != "auto" else "float32" if on_cpu() else "bfloat16")
