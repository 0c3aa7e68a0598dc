"""What is optimised. A method describes one member on one batch and knows nothing of devices or files."""

from favae_jax.methods.base import METHODS, Batch, Clock, Encoding, Method, Spec, Stage, register, static
from favae_jax.methods.beta_vae import AnnealedVAE, BetaVAE
from favae_jax.methods.demonstrator import Demonstrator
from favae_jax.methods.dsae import DSAE
from favae_jax.methods.favae import FAVAE
from favae_jax.methods.fhvae import FHVAE
from favae_jax.methods.gail import GAIL
from favae_jax.methods.infogan import InfoGANCR
from favae_jax.methods.mix import MIX
from favae_jax.methods.oracle import Oracle
from favae_jax.methods.overdispersed import OIWAE, OVAE
from favae_jax.methods.sampled import IWAE, SampledVAE
from favae_jax.methods.semi_stylegan import SemiStyleGAN, SemiStyleGANFine
from favae_jax.methods.stylegan import InfoStyleGAN
from favae_jax.methods.tc_favae import TCFAVAE
from favae_jax.methods.total_correlation import BetaTCVAE, FactorVAE
from favae_jax.methods.trajectory_vae import TrajectoryVAE
from favae_jax.methods.vae import VAE
from favae_jax.methods.video import VideoFAVAE

__all__ = [
    "DSAE",
    "FAVAE",
    "FHVAE",
    "GAIL",
    "IWAE",
    "METHODS",
    "MIX",
    "OIWAE",
    "OVAE",
    "TCFAVAE",
    "VAE",
    "AnnealedVAE",
    "Batch",
    "BetaTCVAE",
    "BetaVAE",
    "Clock",
    "Demonstrator",
    "Encoding",
    "FactorVAE",
    "InfoGANCR",
    "InfoStyleGAN",
    "Method",
    "Oracle",
    "SampledVAE",
    "SemiStyleGAN",
    "SemiStyleGANFine",
    "Spec",
    "Stage",
    "TrajectoryVAE",
    "VideoFAVAE",
    "register",
    "static",
]
