"""Time and peak memory of each reader at two sizes, and of refusing too much:  python -m benchmarks.readers

Each reading runs in a fresh process, after a tiny one that loads the libraries. Images are read in shuffled
batches of 128, as training streams them. Memory is the rise in peak resident size (Linux), which counts mapped
files. The inputs are made in a temporary folder just before, so they come from the page cache.
"""

import argparse
import multiprocessing
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from favae_jax.data.options import ReadOptions
from favae_jax.data.sources import read
from favae_jax.errors import UsageError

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


def huge_csv(folder: Path) -> Input:
    with (folder / "huge.csv").open("wb") as file:
        file.truncate(5 * 2**30)
    return folder / "huge.csv", {}


def huge_npy(folder: Path) -> Input:
    np.lib.format.open_memmap(folder / "huge.npy", "w+", np.float32, (5_000_000, 1000))
    return folder / "huge.npy", {}


#: Each input and its rows at the smaller size.
CASES: dict[Callable[[Path, int], Input], int] = {
    npz: 2000,
    ts: 500,
    csv: 1000,
    parquet: 1000,
    csv_folder: 200,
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


def measure(tiny: Input, full: Input) -> tuple[float, float]:
    consume(*tiny)
    Path("/proc/self/clear_refs").write_text("5")  # restarts the peak from the present size
    before, start = peak_megabytes(), time.process_time()
    consume(*full)
    return time.process_time() - start, peak_megabytes() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the readers to time; by default all")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    print("| Reader | Rows | MB on disk | CPU seconds (range) | Peak MB |\n|---|---|---|---|---|")
    for make, rows in CASES.items():
        for count in (rows, 10 * rows) if make.__name__ in (arguments.names or [make.__name__]) else ():
            with tempfile.TemporaryDirectory() as tiny, tempfile.TemporaryDirectory() as full:
                inputs = make(Path(tiny), 2), make(Path(full), count)
                size = sum(file.stat().st_size for file in Path(full).iterdir()) / 2**20
                runs = [fresh.submit(measure, *inputs).result() for _ in range(arguments.repeats)]
            seconds, peaks = zip(*runs, strict=True)
            timing = f"{statistics.median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})"
            print(f"| {make.__name__} | {count:,} | {size:.0f} | {timing} | {max(peaks):.0f} |", flush=True)
    fresh.shutdown()
    for too_much in (huge_csv, huge_npy):
        with tempfile.TemporaryDirectory() as folder:
            given, start = too_much(Path(folder)), time.perf_counter()
            try:
                consume(*given)
            except UsageError as error:
                print(f"Refused in {1000 * (time.perf_counter() - start):.1f} ms: {error}")


if __name__ == "__main__":
    main()
