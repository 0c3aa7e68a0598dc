"""A VAE's log-likelihood by importance sampling, in bounded memory."""

import concurrent.futures
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from favae_jax.data.scaling import widened
from favae_jax.engine.layout import compiler_options
from favae_jax.errors import UsageError
from favae_jax.methods.base import Method, State
from favae_jax.metrics.program import blocks, map_in_blocks, working_set

SAMPLES, MOST_SAMPLES = 5_000, 10**7
# A call takes about this many working sets, so that Ctrl-C is heard and the devices finish together.
CALL_SIZE = 32


@functools.partial(jax.jit, static_argnames="samples")
def log_likelihood(
    method: Method,
    state: State,
    x: Float[Array, "N *shape"],
    keys: Array,
    mask: Bool[Array, "N T"] | None = None,
    samples: int = SAMPLES,
) -> Float[Array, " N"]:
    """log mean_s p(x, z_s) / q(z_s | x) in nats, for `x` as the method sees it, given a key for each row.

    Its expectation is below log p(x), and approaches that as `samples` grows.
    """
    values = math.prod(x.shape[1:])
    chunks = -(-samples // max(working_set() // values, 1))
    size = -(-samples // chunks)

    def of_row(row: Array) -> Array:
        example, real = jax.tree.map(lambda part: part[row, None], (x, mask))

        def of_chunk(chunk: Array) -> Array:
            weights = method.log_weights(state, example, real, jax.random.fold_in(keys[row], chunk), size)
            return jax.nn.logsumexp(weights[:, 0], where=chunk * size + jnp.arange(size) < samples)

        return jax.nn.logsumexp(jax.lax.map(of_chunk, jnp.arange(chunks))) - math.log(samples)

    return map_in_blocks(of_row, (jnp.arange(len(x)),), size * values)


@functools.cache
def _tuned() -> Any:
    """Compiler options belong to the outermost `jit`, so `log_likelihood` cannot have them itself."""
    return jax.jit(
        log_likelihood, static_argnames="samples", compiler_options=compiler_options(jax.local_device_count())
    )


def over_devices(
    method: Method, state: State, x: np.ndarray, mask: np.ndarray | None, samples: int, seed: int
) -> Float[np.ndarray, " N"]:
    """`log_likelihood` of stored rows, shared between this host's devices."""
    if not isinstance(samples, int | np.integer) or not 1 <= samples <= MOST_SAMPLES:
        raise UsageError(f"the likelihood takes from 1 to {MOST_SAMPLES:,} samples, not {samples!r}")
    # With its fields as plain numbers, a method that has no likelihood can say so before anything is compiled.
    jax.eval_shape(lambda: method.log_weights(state, widened(x[:1]), None, jax.random.key(0), 1))
    devices = jax.local_devices()
    index = blocks(
        len(x), max(min(CALL_SIZE * working_set() // (samples * x[0].size), len(x) // len(devices)), 1)
    )
    keys = np.stack([np.full(len(x), seed % 2**32), np.arange(len(x))], 1).astype(np.uint32)
    placed = [jax.device_put((method, state), device) for device in devices]

    def of_block(number: int) -> np.ndarray:
        rows = index[number]
        given = widened(x[rows]), keys[rows], None if mask is None else mask[rows]
        return np.asarray(_tuned()(*placed[number % len(devices)], *given, samples=int(samples)))

    with concurrent.futures.ThreadPoolExecutor(2 * len(devices)) as pool:
        return np.concatenate(list(pool.map(of_block, range(len(index)))))[: len(x)]
