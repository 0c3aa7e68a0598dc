"""Kill a run again and again, and compare it with one left alone:  python -m benchmarks.kills

Each kill is a SIGKILL at a random moment after the command has made a save; every second one waits for a save
to be under way. The final weights, optimiser state and results must be identical, bit for bit.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import favae_jax as fv

GRID = "grid.seed=[0,1,2] train.wave_size=2 train.checkpoint_every=25"
# All but the GAN's first 10 steps are one fade-in.
RUNS = {
    "favae": "wavy-100 train.steps=1500",
    "stylegan": "small-info-stylegan train.steps=400 method.phase_steps=[10,390]",
}


def start(run: str, out: Path) -> subprocess.Popen:
    command = [
        sys.executable,
        "-m",
        "favae_jax",
        "train",
        *RUNS[run].split(),
        *GRID.split(),
        "--out",
        str(out),
    ]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def saves(out: Path) -> int:
    return fv.load(out).manifest.saves if (out / "run.json").exists() else 0


def saving(out: Path) -> bool:
    """Whether a checkpoint has been begun but not committed."""
    return (out / "checkpoints" / f"{saves(out):06d}").exists()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", choices=RUNS, default="favae")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    moments, during_saves = random.Random(arguments.seed), 0
    with tempfile.TemporaryDirectory() as scratch:
        calm, killed = Path(scratch, "calm"), Path(scratch, "killed")
        assert start(arguments.run, calm).wait() == 0
        for kill in range(arguments.kills):
            process, before = start(arguments.run, killed), saves(killed)
            while process.poll() is None and saves(killed) == before:
                time.sleep(0.01)
            time.sleep(moments.uniform(0, 0.5))
            while kill % 2 and process.poll() is None and not saving(killed):
                time.sleep(0.002)
            time.sleep(moments.uniform(0, 0.1))
            assert process.poll() is None, "the run ended before it could be killed"
            process.kill()
            process.wait()
            during_saves += saving(killed)
        assert start(arguments.run, killed).wait() == 0

        for member in range(3):
            states = [fv.load(out).member(member).state for out in (calm, killed)]
            jax.tree.map(np.testing.assert_array_equal, *states)
        assert (calm / "results.csv").read_bytes() == (killed / "results.csv").read_bytes()
    print(f"Bit-identical after {arguments.kills} kills, {during_saves} of them during a save.")


if __name__ == "__main__":
    main()
