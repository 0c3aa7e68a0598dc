"""One trained member's function over many rows, on all of this host's cores or accelerators."""

import concurrent.futures
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from favae_jax.engine.layout import compiler_options
from favae_jax.machine import cores
from favae_jax.methods.optimise import in_parts


def workers() -> int:
    """How many batches can be computed at once."""
    return cores() if jax.default_backend() == "cpu" else jax.local_device_count()


@functools.cache
def tuned(function: Callable[..., Any], callers: int = 1, static: tuple[str, ...] = ()) -> Any:
    """`function` jitted for that many threads to call at once. Its options must be outermost, so no tracers."""
    return jax.jit(function, static_argnames=static, compiler_options=compiler_options(callers))


@functools.cache
def looped(function: Callable[..., Any], parts: int) -> Any:
    """`function(*member, *rows)` as a program of `(member, *rows)` that takes equal parts of the rows in turn."""

    def program(member: tuple[Any, ...], *rows: Any) -> Any:
        return in_parts(lambda part: ((), function(*member, *part)), rows, parts)[1]

    return tuned(program, workers())


def in_batches(function: Callable[..., Any], member: Any, arrays: tuple[Any, ...], size: int) -> Any:
    """`function(member, *arrays)` for `size` rows at a time, as NumPy arrays. The last batch is padded."""
    count, precision = len(arrays[0]), jax.config.values["jax_default_matmul_precision"]
    batches = np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)
    # Threads can share one CPU device, and with it one compilation.
    devices = jax.local_devices()[: 1 if jax.default_backend() == "cpu" else len(batches)]
    placed = [member] if len(devices) == 1 else [jax.device_put(member, each) for each in devices]

    def of_batch(number: int) -> Any:
        rows = jax.tree.map(lambda array: array[batches[number]], arrays)
        with jax.default_matmul_precision(precision):  # the caller's setting holds only in its own thread
            return jax.device_get(function(placed[number % len(placed)], *rows))

    if len(batches) == 1:
        parts = [of_batch(0)]
    else:
        with concurrent.futures.ThreadPoolExecutor(workers() + len(placed)) as pool:
            parts = list(pool.map(of_batch, range(len(batches))))
    return jax.tree.map(lambda *pieces: np.concatenate(pieces)[:count], *parts)
