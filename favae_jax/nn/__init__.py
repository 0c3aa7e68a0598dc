"""Flax Linen layers and networks. They hold no losses and run under any `jit`, `vmap` or `pmap`."""

from favae_jax.nn.convnet import ConvVAE
from favae_jax.nn.ladder import LadderVAE
from favae_jax.nn.mlp import MLPVAE
from favae_jax.nn.stylegan import InfoStyleGAN
from favae_jax.nn.video import VideoLadderVAE

__all__ = ["MLPVAE", "ConvVAE", "InfoStyleGAN", "LadderVAE", "VideoLadderVAE"]
