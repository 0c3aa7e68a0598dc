"""The beta-VAE (Higgins et al., 2017) and AnnealedVAE (Burgess et al., 2018), for images or sequences."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from favae_jax.errors import UsageError
from favae_jax.methods import densities
from favae_jax.methods.base import (
    Auto,
    Batch,
    Clock,
    Encoding,
    Precision,
    Spec,
    Terms,
    normal,
    register,
    static,
)
from favae_jax.methods.favae import FAVAE, Levels
from favae_jax.methods.optimise import in_parts
from favae_jax.methods.prose import Partitioned
from favae_jax.methods.vae import VAE, Capacities, VAEState
from favae_jax.nn import conv
from favae_jax.nn.convnet import WIDTHS, ConvVAE, largest_activation


@register("beta-vae")
class BetaVAE(Partitioned, FAVAE):
    """The VAE objective with disentanglement_lib's network for images, and the ladder for sequences.

    Attributes:
        latents: `auto` is 10 for images and FAVAE's three levels for sequences.
        likelihood: `auto` is `bernoulli` for images, and `gaussian`, the squared error, for sequences.
        precision: The type of the convolutions over images.
    """

    latents: Auto | Levels = static("auto")  # type: ignore[assignment]
    likelihood: Literal["auto", "bernoulli", "gaussian"] = static("auto")
    precision: Precision = static("auto")

    # What `beta=auto` is under a Bernoulli likelihood, for 64 x 64 pixels.
    usual_beta: ClassVar[float] = 4.0

    def latent_groups(self) -> Mapping[str, int]:
        levels = super().latent_groups()
        return self.partition_groups(sum(levels.values())) if self.partitions > 1 or self.prose else levels

    def resolve(self, spec: Spec, steps: int) -> Self:
        if spec.kind == "sequences":
            densities.check_likelihood(self.likelihood, spec.kind)
            latents = FAVAE.latents if self.latents == "auto" else self.latents
            return FAVAE.resolve(self.replace(latents=latents, likelihood="gaussian"), spec, steps)
        spec.require("images", self)
        method = self.replace(
            latents=(10,) if self.latents == "auto" else self.latents,
            widths=self.widths or WIDTHS,
            likelihood="bernoulli" if self.likelihood == "auto" else self.likelihood,
        )
        if len(method.latents) > 1 or not method.latents[0] or len(self.widths or WIDTHS) != len(WIDTHS):
            raise UsageError(
                f"for images, method.latents is one positive number and method.widths is {len(WIDTHS)}"
            )
        if method.beta == "auto" and method.likelihood == "bernoulli":
            method = method.replace(beta=self.usual_beta * spec.shape[0] * spec.shape[1] / 64**2)
        return VAE.resolve(method, spec, steps)

    def network(self, spec: Spec) -> nn.Module:
        if spec.kind == "sequences":
            return super().network(spec)
        return ConvVAE(
            spec.shape, int(self.latents[0]), self.widths or WIDTHS, conv.compute_type(self.precision)
        )

    def summed_error(self, network: Any, codes: Array, batch: Batch) -> Array:
        if self.likelihood == "gaussian":
            return super().summed_error(network, codes, batch)
        return -densities.bernoulli(network.decoder(codes), batch.x).sum()

    def gradient(
        self, state: VAEState, batch: Batch, key: Array, clock: Clock
    ) -> tuple[Any, tuple[Terms, Any, Array]]:
        """The same gradient; on a CPU, images go forwards and backwards in parts that stay in its cache.

        The error and beta * KL are sums over the images. A capacity or a regulariser is not, so then a first pass
        only encodes, and finds how the rest of the loss depends on each posterior.
        """
        network, size = state.network, len(batch.x)
        if not isinstance(network, ConvVAE):
            return super().gradient(state, batch, key, clock)
        parts = conv.parts_for(size, largest_activation(network.shape, network.widths))
        if parts == 1:
            return super().gradient(state, batch, key, clock)
        noise = normal(key, network.latents, size).T

        def objective(error: Any, encoding: Encoding) -> tuple[Array, Terms]:
            return self.objective(state, error, encoding, encoding.at(noise)[0], key, clock)

        def mean_kl(encoding: Encoding) -> Any:
            return encoding.kl().sum() / size * self.beta

        def first_pass() -> Encoding:
            return in_parts(lambda x: ((), self.encode(state, x)), batch.x, parts)[1]

        prior = Encoding(*jnp.zeros((2, *noise.shape), noise.dtype))
        is_regularised = bool(self.regulariser(state, prior, noise, key)[1])
        first = jax.lax.cond(is_regularised | self._capacity(state, clock).any(), first_pass, lambda: prior)
        slopes = jax.grad(lambda encoding: objective(0, encoding)[0] - mean_kl(encoding))(first)

        def share(params: Any, x: Array, noise: Array, slopes: Encoding) -> tuple[Array, Any]:
            own = state.replace(params=params)
            encoding = self.encode(own, x)
            codes = self.refined(own, encoding.at(noise)[0], Batch(x))
            error = self.summed_error(network.bind({"params": params}), codes, Batch(x)) / size
            return error + mean_kl(encoding) + optax.tree.vdot(slopes, encoding), (error, encoding)

        def on_part(part: tuple[Array, Array, Encoding]) -> tuple[Any, Encoding]:
            grads, (error, encoding) = jax.grad(share, has_aux=True)(state.params, *part)
            return (grads, error), encoding

        (grads, error), second = in_parts(on_part, (batch.x, noise, slopes), parts)
        # The two are equal, but with the first XLA reuses the regulariser's value.
        encoding = first if is_regularised else second
        return grads, (objective(error, encoding)[1], state.statistics, encoding.at(noise)[0])

    def log_density(self, state: VAEState, codes: Array, x: Array, mask: Array | None) -> Array:
        if self.likelihood == "gaussian":
            return super().log_density(state, codes, x, mask)
        logits = state.apply(
            jax.lax.collapse(codes, 0, 2), method=lambda network, flat: network.decoder(flat)
        )
        return densities.bernoulli(logits, x)

    def refined(self, state: VAEState, codes: Array, batch: Batch) -> Array:
        def error(codes: Array) -> Array:
            fixed = jax.lax.stop_gradient(state)
            return fixed.apply(codes, batch, method=lambda *given: self.summed_error(*given), mutable=True)[0]

        return self.turned(codes, error)

    def regulariser(self, state: Any, encoding: Encoding, codes: Array, key: Array) -> tuple[Any, Terms]:
        return self.prose_penalty(encoding.mean)


@register("annealed-vae")
class AnnealedVAE(BetaVAE):
    """The same with a large beta, which holds the KL to a rising capacity."""

    capacity: Auto | Capacities = (25.0,)

    usual_beta = 1000.0
