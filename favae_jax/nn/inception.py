"""The network that defines FID: inception-2015-12-05, for inference, with its layers named as in pytorch-fid.

It differs from torchvision's Inception v3: average pools leave out the padding, and `Mixed_7c` pools by maximum.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

SIZE = 299
FEATURES = 2048


class Conv(NamedTuple):
    """A convolution, whose weights include its batch norm, and a ReLU."""

    name: str
    width: int
    kernel: tuple[int, int] = (1, 1)
    padding: str = "SAME"
    stride: int = 1


class Fork(NamedTuple):
    """Branches whose outputs are joined by channel. The prefix goes before their layers' names."""

    prefix: str
    branches: list[list["Layer"]]


Layer: TypeAlias = Conv | Fork | Callable[[Array], Array]

_AVERAGE = partial(nn.avg_pool, window_shape=(3, 3), padding="SAME", count_include_pad=False)
_MAXIMUM = partial(nn.max_pool, window_shape=(3, 3), padding="SAME")
_HALVING_POOL = partial(nn.max_pool, window_shape=(3, 3), strides=(2, 2))
_HALVING = ((3, 3), "VALID", 2)
_ROW, _COLUMN = (1, 7), (7, 1)


def _chain(name: str, *layers: tuple) -> list[Layer]:
    """Convolutions called name_1, name_2 and so on; each is given by the fields of `Conv` after the name."""
    return [Conv(f"{name}_{number}", *layer) for number, layer in enumerate(layers, 1)]


def _split(name: str) -> Fork:
    return Fork(name, [[Conv("a", 384, (1, 3))], [Conv("b", 384, (3, 1))]])


def _at_35(pooled: int) -> list[list[Layer]]:
    return [
        [Conv("branch1x1", 64)],
        _chain("branch5x5", (48,), (64, (5, 5))),
        _chain("branch3x3dbl", (64,), (96, (3, 3)), (96, (3, 3))),
        [_AVERAGE, Conv("branch_pool", pooled)],
    ]


def _to_17() -> list[list[Layer]]:
    return [
        [Conv("branch3x3", 384, *_HALVING)],
        _chain("branch3x3dbl", (64,), (96, (3, 3)), (96, *_HALVING)),
        [_HALVING_POOL],
    ]


def _at_17(inner: int) -> list[list[Layer]]:
    return [
        [Conv("branch1x1", 192)],
        _chain("branch7x7", (inner,), (inner, _ROW), (192, _COLUMN)),
        _chain("branch7x7dbl", (inner,), (inner, _COLUMN), (inner, _ROW), (inner, _COLUMN), (192, _ROW)),
        [_AVERAGE, Conv("branch_pool", 192)],
    ]


def _to_8() -> list[list[Layer]]:
    return [
        _chain("branch3x3", (192,), (320, *_HALVING)),
        _chain("branch7x7x3", (192,), (192, _ROW), (192, _COLUMN), (192, *_HALVING)),
        [_HALVING_POOL],
    ]


def _at_8(pool: Layer) -> list[list[Layer]]:
    return [
        [Conv("branch1x1", 320)],
        [*_chain("branch3x3", (384,)), _split("branch3x3_2")],
        [*_chain("branch3x3dbl", (448,), (384, (3, 3))), _split("branch3x3dbl_3")],
        [pool, Conv("branch_pool", 192)],
    ]


_LAYERS: list[Layer] = [
    Conv("Conv2d_1a_3x3", 32, *_HALVING),
    Conv("Conv2d_2a_3x3", 32, (3, 3), "VALID"),
    Conv("Conv2d_2b_3x3", 64, (3, 3)),
    _HALVING_POOL,
    Conv("Conv2d_3b_1x1", 80),
    Conv("Conv2d_4a_3x3", 192, (3, 3), "VALID"),
    _HALVING_POOL,
    Fork("Mixed_5b.", _at_35(32)),
    Fork("Mixed_5c.", _at_35(64)),
    Fork("Mixed_5d.", _at_35(64)),
    Fork("Mixed_6a.", _to_17()),
    Fork("Mixed_6b.", _at_17(128)),
    Fork("Mixed_6c.", _at_17(160)),
    Fork("Mixed_6d.", _at_17(160)),
    Fork("Mixed_6e.", _at_17(192)),
    Fork("Mixed_7a.", _to_8()),
    Fork("Mixed_7b.", _at_8(_AVERAGE)),
    Fork("Mixed_7c.", _at_8(_MAXIMUM)),
]


class Inception(nn.Module):
    """Images in [-1, 1] to pooled features. Its weights start at zero: `favae_jax.fid` loads them."""

    @nn.compact
    def __call__(self, images: Float[Array, "B 299 299 3"]) -> Float[Array, "B 2048"]:
        return _apply(_LAYERS, images, "").mean((1, 2))


def _apply(layers: list[Layer], x: Float[Array, "B H W C"], prefix: str) -> Float[Array, "B h w c"]:
    for layer in layers:
        if isinstance(layer, Fork):
            x = jnp.concatenate([_apply(branch, x, prefix + layer.prefix) for branch in layer.branches], -1)
        elif isinstance(layer, Conv):
            convolve = nn.Conv(
                layer.width,
                layer.kernel,
                layer.stride,
                layer.padding,
                precision=jax.lax.Precision.HIGHEST,  # by default, GPUs and TPUs round float32 operands
                kernel_init=nn.initializers.zeros,
                name=prefix + layer.name,
            )
            x = nn.relu(convolve(x))
        else:
            x = layer(x)
    return x
