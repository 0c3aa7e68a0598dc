"""Names that have moved to `favae_jax.kernels`."""

# ruff: noqa: F401
from favae_jax.kernels.activations import leaky_relu as leaky
from favae_jax.kernels.autodiff import varying_like
from favae_jax.kernels.cpu.fusion import fence, stored
from favae_jax.kernels.cpu.matmul import NARROW
from favae_jax.kernels.matmul import matmul as product
from favae_jax.kernels.sequences import batch_last, masked
