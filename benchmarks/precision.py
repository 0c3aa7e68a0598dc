"""Whether an accelerator's rounding changes final scores:  python -m benchmarks.precision

A GPU rounds the operands of a float32 product to TF32 and a TPU to bfloat16. On those the default is compared with
full precision. A CPU does neither, so there the operands of the ladder's products are rounded by hand.
The image models choose their own precision, on any device.
"""

import argparse
import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import jax

import favae_jax as fv
from benchmarks.tables import print_row, spread
from favae_jax.engine import hosts
from favae_jax.nn import ops

MANTISSA_BITS = {"TF32": 10, "bfloat16": 7}


@contextlib.contextmanager
def rounded(bits: int) -> Iterator[None]:
    """Products, and their gradients, of operands with that many bits after the point."""

    def wrapped(product: Callable) -> Callable:
        return lambda *operands: product(*(jax.lax.reduce_precision(x, 8, bits) for x in operands))

    with mock.patch.multiple(ops, _apply=wrapped(ops._apply), _outer=wrapped(ops._outer)):
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--out", type=Path, default=Path("runs/precision"))
    arguments = parser.parse_args()
    hosts.configure()
    ways = {"float32": jax.default_matmul_precision("highest")}
    if jax.default_backend() == "cpu":
        ways |= {f"{name}, simulated": rounded(bits) for name, bits in MANTISSA_BITS.items()}
    else:
        ways["the device's default"] = contextlib.nullcontext()
    print_row("Preset", "Precision", "MIG", "Reconstruction", "KL", heading=True)
    cases = [("wavy-100", name, way, {}) for name, way in ways.items()]
    for name in ("float32", "bfloat16"):
        cases.append(("small-beta-vae", name, contextlib.nullcontext(), {"method.precision": name}))
    for number, (preset, name, way, overrides) in enumerate(cases):
        jax.clear_caches()
        with way:
            overrides |= {"grid.seed": list(range(arguments.seeds))}
            table = fv.train(preset, overrides=overrides, out=arguments.out / str(number), quiet=True).results
        errors = table.reconstruction_sampled
        scores = spread(table.mig_sampled), spread(errors, 3 if errors.max() < 1 else 0), spread(table.kl)
        print_row(f"`{preset}`", name, *scores)


if __name__ == "__main__":
    main()
