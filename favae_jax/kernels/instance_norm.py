"""StyleGAN's adaptive instance norm, on images in the layout (batch, height, width, channel)."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from favae_jax.kernels.cpu.fusion import fence

EPSILON = 1e-8


def adaptive_instance_norm(
    x: Float[Array, "B H W C"], scale: Float[Array, "B C"], shift: Float[Array, "B C"]
) -> Float[Array, "B H W C"]:
    """Give each channel of each image the deviation `scale` and the mean `shift`, computing in float32."""
    hidden = fence(x.astype(jnp.float32))
    hidden = hidden - hidden.mean((1, 2), keepdims=True)
    gain = scale[:, None, None] * lax.rsqrt((hidden * hidden).mean((1, 2), keepdims=True) + EPSILON)
    return (hidden * gain + shift[:, None, None]).astype(x.dtype)
