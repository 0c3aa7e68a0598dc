"""Time and peak memory of each reader at two sizes, beside the bare library call that only parses the files.

Each reading runs in a fresh process, after a tiny one that loads the libraries. Images are read in shuffled
batches of 128, as training streams them. Memory is the rise in peak resident size (Linux), which counts mapped
files. The inputs are made in a temporary folder just before, so they come from the page cache.
"""

import multiprocessing
import re
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import Rows, race, seconds
from favae_jax.data.options import ReadOptions
from favae_jax.data.sources import read

Input = tuple[Path | str, dict[str, Any]]
RANDOM = np.random.default_rng(0)
STEPS, CHANNELS = 200, 6


def sequences(count: int) -> np.ndarray:
    return RANDOM.normal(size=(count, STEPS, CHANNELS)).round(5)


def long_table(count: int) -> Any:
    import pyarrow as pa

    row, step = np.divmod(np.arange(count * STEPS), STEPS)
    channels = {f"c{k}": values for k, values in enumerate(sequences(count).reshape(-1, CHANNELS).T)}
    return pa.table({"id": row, "time": step, **channels, "kind": np.array(["walk", "run"])[row % 2]})


def npz(folder: Path, count: int) -> Input:
    np.savez(folder / "a.npz", x=sequences(count))
    return folder / "a.npz", {}


def ts(folder: Path, count: int) -> Input:
    lines = [":".join(",".join(map(str, channel)) for channel in row.T.tolist()) for row in sequences(count)]
    (folder / "a.ts").write_text("\n".join(["@data", *lines]))
    return folder / "a.ts", {}


def csv(folder: Path, count: int) -> Input:
    import pyarrow.csv

    pyarrow.csv.write_csv(long_table(count), folder / "a.csv")
    return folder / "a.csv", {}


def parquet(folder: Path, count: int) -> Input:
    import pyarrow.parquet

    pyarrow.parquet.write_table(long_table(count), folder / "a.parquet")
    return folder / "a.parquet", {}


def csv_folder(folder: Path, count: int) -> Input:
    for i, row in enumerate(sequences(count)):
        np.savetxt(folder / f"{i}.csv", row, "%.5f", ",")
    return folder, {}


def sounds(folder: Path, count: int) -> Input:
    import soundfile

    for i in range(count):
        soundfile.write(folder / f"{i}.wav", RANDOM.uniform(-1, 1, 48_000), 16_000)
    return folder, {}


def images(folder: Path, count: int) -> Input:
    from PIL import Image

    for i in range(count):
        colours = Image.fromarray(RANDOM.integers(256, size=(8, 8, 3), dtype=np.uint8))
        colours.resize((178, 218)).save(folder / f"{i}.jpg")
    return folder, {"resolution": 64}


def hdf5(folder: Path, count: int) -> Input:
    import h5py

    pixels = RANDOM.integers(256, size=(count, 4, 4, 3), dtype=np.uint8).repeat(16, 1).repeat(16, 2)
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("images", data=pixels, chunks=(min(count, 2000), 8, 8, 3), compression=1)
    return folder / "a.h5", {}


def dsprites(folder: Path, count: int) -> Input:
    return "dsprites", {"factor_sizes": (3, 6, max(count // 18_432, 1), 32, 32 if count > 2 else 1)}


def bvh(folder: Path, count: int) -> Input:
    joint = "JOINT j{}\n{{\nOFFSET 0 1 0\nCHANNELS 3 Zrotation Yrotation Xrotation\n"
    root = "HIERARCHY\nROOT hips\n{\nOFFSET 0 0 0\n"
    root += "CHANNELS 6 Xposition Yposition Zposition Zrotation Yrotation Xrotation\n"
    joints = "".join(map(joint.format, range(30))) + "End Site\n{\nOFFSET 0 1 0\n}\n" + "}\n" * 31
    header = f"{root}{joints}MOTION\nFrames: {STEPS}\nFrame Time: 0.01"
    for i in range(count):
        np.savetxt(folder / f"{i}.bvh", RANDOM.normal(size=(STEPS, 96)), "%.4f", header=header, comments="")
    return folder, {}


def parse(source: Path | str, options: dict[str, Any]) -> None:
    """What a user's own script would call on each file; it checks nothing and builds no dataset."""
    import h5py
    import pandas as pd
    import scipy.signal
    import soundfile
    from PIL import Image

    parsers: dict[str, Callable[[Path], Any]] = {
        ".npz": lambda path: np.load(path)["x"],
        ".ts": lambda path: np.loadtxt(path.read_text().replace(":", ",").splitlines()[1:], delimiter=","),
        ".csv": pd.read_csv,
        ".parquet": pd.read_parquet,
        ".wav": lambda path: scipy.signal.stft(soundfile.read(path)[0], nperseg=400, noverlap=240),
        ".jpg": lambda path: np.asarray(Image.open(path).resize((64, 64))),
        ".h5": lambda path: h5py.File(path)["images"][()],
        ".bvh": lambda path: np.loadtxt(path.read_text().partition("Frame Time")[2].splitlines()[1:]),
    }
    for path in source.iterdir() if source.is_dir() else [source]:
        parsers[path.suffix](path)


#: Each input and its rows at the smaller size.
CASES: dict[Callable[[Path, int], Input], int] = {
    npz: 2000,
    ts: 500,
    csv: 1000,
    parquet: 1000,
    csv_folder: 200,
    bvh: 50,
    sounds: 100,
    images: 500,
    hdf5: 4000,
    dsprites: 73_728,
}


def consume(source: Path | str, options: dict[str, Any]) -> None:
    data = read(source, ReadOptions(**options))
    if data.pixels:
        for rows in np.array_split(RANDOM.permutation(len(data)), max(len(data) // 128, 1)):
            data.x[rows]


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(tiny: Input, full: Input, rounds: int) -> dict[str, Any]:
    seconds(lambda: consume(*tiny))
    Path("/proc/self/clear_refs").write_text("5")  # restarts the peak from the present size
    before, first = peak_megabytes(), seconds(lambda: consume(*full))
    peak = {"Peak MB": peak_megabytes() - before}
    if not isinstance(full[0], Path):
        return {"Here, ms": 1e3 * first} | peak
    parse(*tiny)
    return race(lambda: consume(*full), lambda: parse(*full), 1 if first > 0.5 else rounds) | peak


def against_parsers(rounds: int, names: Sequence[str]) -> Rows:
    """Each reader at its size in `CASES`, and at ten times that."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        for make, rows in CASES.items():
            for count in (rows, 10 * rows) if make.__name__ in (names or [make.__name__]) else ():
                with tempfile.TemporaryDirectory() as tiny, tempfile.TemporaryDirectory() as full:
                    inputs = make(Path(tiny), 2), make(Path(full), count)
                    size = sum(file.stat().st_size for file in Path(full).iterdir()) / 2**20
                    cells = fresh.submit(measure, *inputs, rounds).result()
                yield f"{make.__name__}, {count:,}", {"MB on disk": size} | cells
