"""Grid throughput against PyTorch, on whatever device is present:  python -m benchmarks.throughput

Both sides are checked to give the same loss for the same weights, then timed in turn, round after round, so that
a machine whose speed drifts treats them alike. The ratio quoted is to the fastest PyTorch variant.
"""

import argparse
import ctypes
import importlib
import multiprocessing
import os
import platform
import statistics
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
import psutil

ROUND_SECONDS = 2.0


class Case(NamedTuple):
    """One comparison: our config, the peer's module and its arguments, and the peer's own ways to go faster."""

    preset: str
    overrides: dict[str, Any]
    peer: str
    arguments: tuple[Any, ...] = ()
    members: int = 4
    parts: tuple[int, ...] = ()
    ensembles: bool = False
    #: Time the log-likelihood of single images, each counted as a member-step, in place of training.
    likelihood: bool = False

    def call(self, function: str, *arguments: Any, **options: Any) -> Any:
        """Call a function of the peer's module."""
        module = importlib.import_module(f"benchmarks.torch_{self.peer}")
        return getattr(module, function)(*self.arguments, *arguments, **options)


SOME_SPRITES = {"data.factor_sizes": [3, 6, 4, 4, 4]}
DIGIT_SIZED = SOME_SPRITES | {"data.source": "dsprites", "data.resolution": 28, "method.name": "iwae"}
CASES = {
    "favae-100": Case("wavy-100", {}, "favae", (100,), 16, ensembles=True),
    "favae-1000": Case("wavy-100", {"data.length": 1000}, "favae", (1000,), 16, ensembles=True),
    "info-stylegan": Case(
        "dsprites-info-stylegan", SOME_SPRITES | {"method.progressive": False}, "stylegan", parts=(8,)
    ),
    "beta-vae": Case("dsprites-beta-vae", SOME_SPRITES, "beta_vae", members=8, parts=(16,)),
    "fhvae": Case("wavy-fhvae", {}, "recurrent", ("fhvae",)),
    "dsae": Case("wavy-dsae", {}, "recurrent", ("dsae",)),
    "iwae": Case("mnist-oiwae", DIGIT_SIZED, "iwae", ("train",), 8, ensembles=True),
    "likelihood": Case("mnist-oiwae", DIGIT_SIZED, "iwae", ("likelihood",), 1, (250, 1000), likelihood=True),
}


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's buffers to the system, which costs PyTorch much of its speed."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def as_graph(step: Callable[[], None]) -> Callable[[], None]:
    """A step that is replayed as a CUDA graph."""
    import torch

    # Capture needs the optimiser's state and the autotuned kernels to exist, made on a side stream.
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    graph.step = step  # the graph reads and writes tensors that only this closure keeps alive
    return graph.replay


def serve(connection: Connection, case: Case, device: str, threads: int, options: dict[str, Any]) -> None:
    """One PyTorch process. On each request it trains for a round and answers with member-steps per second."""
    import torch

    keep_freed_memory()
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")  # JAX's default on each
    try:
        graphed = options.pop("graphed", False)
        step = case.call("make_step", device, **options)
        step = as_graph(step) if graphed else step
        for _ in range(2):
            step()
    except Exception as error:
        connection.send(f"{type(error).__name__}: {str(error).splitlines()[0]}")
        return
    connection.send(None)
    while connection.recv():
        steps, began = 0, time.perf_counter()
        while time.perf_counter() - began < ROUND_SECONDS:
            step()
            steps += 1
        if device == "cuda":
            torch.cuda.synchronize()
        connection.send(steps * max(options.get("ensemble", 0), 1) / (time.perf_counter() - began))


class Peer:
    """A PyTorch variant, as processes that all train at once."""

    def __init__(self, case: Case, device: str, processes: int, threads: int, **options: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self.connections, self.processes = [], []
        began = time.perf_counter()
        for _ in range(processes):
            ours, theirs = context.Pipe()
            self.processes.append(
                context.Process(target=serve, args=(theirs, case, device, threads, options), daemon=True)
            )
            self.processes[-1].start()
            self.connections.append(ours)
        self.failure = next(filter(None, [connection.recv() for connection in self.connections]), None)
        self.start_seconds = time.perf_counter() - began

    def rate(self) -> float:
        """Member-steps per second of all the processes together."""
        for connection in self.connections:
            connection.send(True)
        return sum(connection.recv() for connection in self.connections)

    def resident_bytes(self) -> int:
        """Host memory in use."""
        return sum(psutil.Process(process.pid).memory_info().rss for process in self.processes)

    def close(self) -> None:
        """End the processes."""
        for connection, process in zip(self.connections, self.processes, strict=True):
            if not self.failure:
                connection.send(False)
            process.join()


def variants(case: Case, device: str, members: int) -> dict[str, dict[str, Any]]:
    """The ways in which a PyTorch user would train a grid on this device."""
    cores = len(os.sched_getaffinity(0))
    one, each = {"processes": 1, "threads": cores}, {"processes": cores, "threads": 1}
    if device == "cpu":
        ways = {"one process": one, "a process per core": each}
        ways |= {f"a process per core, {part} at a time": each | {"part": part} for part in case.parts}
        if case.ensembles:
            ways["a vmap ensemble per core"] = each | {"ensemble": max(members // cores, 2)}
    else:
        ways = {"one model": one} | ({"vmap ensemble": one | {"ensemble": members}} if case.ensembles else {})
        ways |= {f"{name}, CUDA graph": options | {"graphed": True} for name, options in ways.items()}
    return {
        f"{mode}, {name}": options | {"compiled": mode != "eager"}
        for name, options in ways.items()
        for mode in ("eager", "torch.compile")
    }


def probes() -> dict[str, Callable[[], float]]:
    """Measure, over all devices, FLOP/s in a large product and bytes/s in a pass over a large array."""
    import jax
    import jax.numpy as jnp

    side, elements = (768, 2**25) if jax.default_backend() == "cpu" else (8192, 2**28)

    def probe(function: Callable, shape: tuple[int, ...], work: float) -> Callable[[], float]:
        repeat = jax.pmap(lambda x: jax.lax.fori_loop(0, 10, lambda _, y: function(y), x), donate_argnums=0)

        def rate() -> float:
            x = jax.pmap(lambda zero: jnp.full(shape, zero))(
                jnp.zeros(jax.device_count())
            ).block_until_ready()
            began = time.perf_counter()
            repeat(x).block_until_ready()
            return 10 * work * jax.device_count() / (time.perf_counter() - began)

        return rate

    return {
        "flops": probe(lambda x: x @ x, (side, side), 2 * side**3),
        "bytes": probe(lambda x: x + 1, (elements,), 8 * elements),
    }


class LikelihoodWatch:
    """`Model.log_likelihood` of a briefly trained member, in images per second."""

    def __init__(self, case: Case) -> None:
        import favae_jax as fv

        with tempfile.TemporaryDirectory() as out:
            self._model = fv.train(
                case.preset, overrides=case.overrides | {"train.steps": 20}, out=out, quiet=True
            ).member(0)
            self._images = self._model.sample.rows(slice(200))
        self.compile_seconds = len(self._images) * (1 / self.rate() - 1 / self.rate())

    def rate(self) -> float:
        """Images per second."""
        began = time.perf_counter()
        return len(self._model.log_likelihood(self._images)) / (time.perf_counter() - began)


def compare(title: str, members: int | None, rounds: int) -> None:
    """Print one case's table."""
    import jax

    from favae_jax.config import load_config
    from favae_jax.engine.groups import form_groups
    from favae_jax.engine.layout import layout_for
    from favae_jax.engine.timing import Stopwatch
    from favae_jax.grid import build_grid

    device = {"cpu": "cpu", "gpu": "cuda"}[jax.default_backend()]
    case = CASES[title]
    members = members or case.members * (1 if device == "cpu" else 4)
    grid = build_grid(load_config(case.preset, case.overrides | {"grid.seed": list(range(members))}))
    (group,) = form_groups(grid, grid.members)
    layout = layout_for(group.config, group.wave_size(members))
    numbers = list(range(min(members, layout.size)))
    ours = LikelihoodWatch(case) if case.likelihood else Stopwatch(group, numbers, layout)
    resident = psutil.Process().memory_info().rss
    losses = case.call("both_losses")
    np.testing.assert_allclose(*losses, rtol=2e-4)

    peers = {name: Peer(case, device, **options) for name, options in variants(case, device, members).items()}
    sides = {"favae_jax": ours.rate} | {name: peer.rate for name, peer in peers.items() if not peer.failure}
    sides |= probes()
    rates: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, rate in sides.items():
            rates[name].append(rate())
    peak = {name: max(rates.pop(name)) for name in ("flops", "bytes")}

    print(
        f"\n{title}, {members} members, {jax.device_count()} x {jax.devices()[0].device_kind}, {rounds} rounds"
    )
    print(f"Same weights, same loss: {np.round(losses[0], 4)} and {np.round(losses[1], 4)}")
    print(f"{'':56}{'member-steps/s (range)':>28}{'start s':>9}{'host GB':>9}")
    costs = {"favae_jax": (ours.compile_seconds, resident)}
    for name, values in rates.items():
        seconds, memory = costs.get(name) or (peers[name].start_seconds, peers[name].resident_bytes())
        spread = f"{statistics.median(values):.4g} ({min(values):.4g} to {max(values):.4g})"
        print(f"{name:56}{spread:>28}{seconds:9.1f}{memory / 1e9:9.2f}")
    for name, peer in peers.items():
        if peer.failure:
            print(f"{name} did not run: {peer.failure}")
        peer.close()

    own = rates.pop("favae_jax")
    best = max(rates, key=lambda name: statistics.median(rates[name]))
    ratios = np.divide(own, rates[best])
    print(
        f"Ratio to {best}: {np.median(ratios):.2f}x ({ratios.min():.2f} to {ratios.max():.2f} over the rounds)"
    )
    flop, traffic = case.call("step_cost")
    print(
        f"A member-step takes {1e3 / statistics.median(own):.2f} ms. Floors of the plain layers: "
        f"{1e3 * flop / peak['flops']:.2f} ms for {flop / 1e9:.2f} GFLOP at {peak['flops'] / 1e9:.0f} GFLOP/s; "
        f"{1e3 * traffic / peak['bytes']:.2f} ms for {traffic / 1e6:.0f} MB at {peak['bytes'] / 1e9:.0f} GB/s"
        ", if none stays in cache",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--members", type=int)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()

    from favae_jax.engine import hosts

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the peer needs room on the GPU too
    with tempfile.TemporaryDirectory() as cache:  # so that compile time is cold
        os.environ["XDG_CACHE_HOME"] = cache
        hosts.configure()
        for title in arguments.cases:
            compare(title, arguments.members, arguments.rounds)


if __name__ == "__main__":
    main()
