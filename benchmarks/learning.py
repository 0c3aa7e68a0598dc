"""What the presets learn, over seeds:  python -m benchmarks.learning paper|archive [NAME ...]

`paper` trains the four FAVAE variants at the published settings. `archive` trains the `sequences` preset on
sets under FAVAE_TEST_DATA and scores their TEST rows beside PCA.
Runs are kept under --out, so a repeat resumes.
"""

import argparse
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

import favae_jax as fv
from favae_jax.data.dataset import Dataset
from favae_jax.data.sources import read
from favae_jax.evaluation import evaluate

# Table 2 of the paper's appendix: beta as printed, and the final capacity, for each variant.
VARIANTS = ("ladder", "ladder+capacity", "flat", "flat+capacity")
PUBLISHED = {
    "reaching-100": [(0.4, 0), (0.2, [0, 0, 0.99]), (0.6, 0), (0.2, 0)],
    "reaching-1000": [(3.5, 0), (2, [1.35, 0, 1.29]), (2.52, 0), (2, 1.17)],
    "wavy-100": [(4, 0), (12, [5.61, 0.25, 4.08]), (2, 0), (2, 7.84)],
    "wavy-1000": [(60, 0), (120, [16.37, 3.72, 4.1]), (40, 0), (60, 18.6)],
}


def spread(name: str, table: pd.DataFrame) -> None:
    """Print each column's mean, standard deviation and range over the seeds."""
    summary = table.agg(["mean", "std", "min", "max"]).to_string(float_format="{:.3f}".format)
    print(f"\n{name}, {len(table)} seeds\n{summary}", flush=True)


def paper(preset: str, arguments: argparse.Namespace) -> None:
    for variant, (beta, capacity) in zip(VARIANTS, PUBLISHED[preset], strict=True):
        if variant in arguments.variants:
            method = {"beta": beta / 128, "capacity": capacity, "ladder": variant.startswith("ladder")}
            overrides = {"method": method, "grid.seed": arguments.seeds, "train.steps": arguments.steps}
            results = fv.train(
                preset, overrides=overrides, out=arguments.out / f"{preset}-{variant}", quiet=True
            ).results
            spread(
                f"{preset}, {variant}",
                results[["reconstruction", "reconstruction_sampled", "mig_sampled", "mig", "active_latents"]],
            )


def parts(name: str) -> tuple[Dataset, Dataset]:
    """A set's TRAIN and TEST files; of CharacterTrajectories, which is one file, every fifth row is for testing."""
    folder = Path(os.environ.get("FAVAE_TEST_DATA", "../shared")) / "data"
    if name != "CharacterTrajectories":
        return tuple(read(folder / "uea_ucr" / name / f"{name}_{part}.ts") for part in ("TRAIN", "TEST"))
    data = read(folder / "character_trajectories" / "trajectories_train.mat")
    tested = np.arange(len(data)) % 5 == 0
    return data.rows(~tested), data.rows(tested)


def linear_scores(train: Dataset, test: Dataset, size: int) -> tuple[float, float, float]:
    """The test error of the mean sequence and of PCA, on real steps alone, and PCA's MIG. Padding takes the mean."""
    masks = [np.full(data.x.shape[:2], True) if data.mask is None else data.mask for data in (train, test)]
    mean = train.x.mean(0, where=masks[0][..., None])
    fitted, scored = (
        ((data.x - mean) * mask[..., None]).reshape(len(data), -1)
        for data, mask in zip((train, test), masks, strict=True)
    )
    pca, real = PCA(size, random_state=0).fit(fitted), masks[1].repeat(test.x.shape[2], 1)
    codes = pca.transform(scored)
    errors = (
        (residual**2).sum(where=real) / len(test)
        for residual in (scored, scored - pca.inverse_transform(codes))
    )
    return *errors, float(fv.metrics.mig(codes, test.factors))


def archive(name: str, arguments: argparse.Namespace) -> None:
    train, test = parts(name)
    run = fv.train(
        "sequences",
        data=train,
        overrides={"grid.seed": arguments.seeds},
        out=arguments.out / name,
        quiet=True,
    )
    model = run.member(0)
    mean_error, pca_error, pca_mig = linear_scores(train, model.fit(test), model.latents)
    table = evaluate(run, test, ["mig"]).table
    table["TEST error / mean predictor's"] = table.reconstruction / mean_error
    spread(name, table[["TEST error / mean predictor's", "mig", "active_latents"]])
    print(f"PCA with {model.latents} components: error {pca_error / mean_error:.3f}, MIG {pca_mig:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["paper", "archive"])
    parser.add_argument("names", nargs="*", help="presets, or sets of sequences")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", fv.metrics.ScoreWarning)  # these sets are too small for a binned MIG
    suite, names = (
        (paper, ["wavy-100"])
        if arguments.suite == "paper"
        else (
            archive,
            ["Libras", "GunPoint", "BasicMotions", "CharacterTrajectories", "JapaneseVowels", "PenDigits"],
        )
    )
    for name in arguments.names or names:
        suite(name, arguments)


if __name__ == "__main__":
    main()
