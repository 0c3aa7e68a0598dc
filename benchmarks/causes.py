"""What the paper leaves unstated, changed one at a time:  python -m benchmarks.causes SET MODEL [CHANGE ...]

The first row is the cell of `benchmarks.paper`, from the same run folder. Both estimators of each score are shown.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import jax
from jaxtyping import Array

import favae_jax as fv
from benchmarks.paper import PUBLISHED, config_of
from benchmarks.tables import print_row, spread
from favae_jax.engine import hosts

CHANGES = {
    "10000-steps": {"train.steps": 10_000},
    "40000-steps": {"train.steps": 40_000},
    "long-ramp": {"method.capacity_steps": "auto"},
    "closed-gates": {"method.name": "favae-initial", "method.gate": 0},
    "small-weights": {"method.name": "favae-initial", "method.weights": 0.25},
    "half-beta": {},  # which depends on the cell
    "batch-128": {"train.batch_size": 128},
}


@fv.register("favae-initial")
class Initial(fv.methods.FAVAE):
    """FAVAE with its first gates and kernels multiplied by the given numbers."""

    gate: float = 1.0
    weights: float = 1.0

    def init(self, key: Array, spec: fv.methods.Spec) -> Any:
        def scaled(path: Any, leaf: Array) -> Array:
            name = path[-1].key
            return leaf * (self.gate if name.startswith("gate") else self.weights if name == "kernel" else 1)

        state = super().init(key, spec)
        return state.replace(params=jax.tree.map_with_path(scaled, state.params))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=PUBLISHED)
    parser.add_argument("model", choices=PUBLISHED["wavy-100"])
    parser.add_argument("changes", nargs="*", metavar="CHANGE", help=", ".join(CHANGES))
    parser.add_argument("--out", type=Path, default=Path("runs/paper"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", fv.metrics.ScoreWarning)  # the binned MIG's bias is what is being shown
    hosts.configure()
    preset, overrides = config_of(arguments.set, arguments.model)
    halved = {"half-beta": {"method.beta": overrides["method"]["beta"] / 2}}
    changes = {"": {}} | CHANGES | halved
    print_row("Change", "MIG", "Binned", "Error", "From means", "Active latents", heading=True)
    for change in ["", *arguments.changes]:
        out = arguments.out / arguments.set / (arguments.model + f"-{change}" * bool(change))
        table = fv.train(preset, overrides=overrides | changes[change], out=out, quiet=True).results
        errors = spread(table.reconstruction_sampled, 3), spread(table.reconstruction, 3)
        print_row(
            change or "none",
            spread(table.mig_sampled),
            spread(table.mig),
            *errors,
            spread(table.active_latents, 1),
        )


if __name__ == "__main__":
    main()
