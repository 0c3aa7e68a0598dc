"""Time the whole library on the device that is present:  python -m benchmarks [SECTION[:ROW,...] ...]

Rows are saved in benchmarks/results/BACKEND.json as they come, beside those not asked for, and docs/performance.md
is then made from the saved files. Run nothing else meanwhile.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

from benchmarks import page
from benchmarks.sections import SECTIONS, run

#: The most telling first, since time on a borrowed accelerator may run out.
SUBSET = ("checks", "scale", "pytorch:favae-100,favae-1000,beta-vae,info-stylegan")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
    parser.add_argument(
        "--subset", action="store_true", help="the checks and headline cases, for an accelerator"
    )
    parser.add_argument("--rounds", type=int, help="default: 5, or 3 with --subset")
    parser.add_argument("--out", type=Path, help="save in this folder instead, and leave the page alone")
    arguments = parser.parse_args()
    requests = arguments.sections or (SUBSET if arguments.subset else SECTIONS)
    if unknown := {request.partition(":")[0] for request in requests} - set(SECTIONS):
        parser.error(f"unknown section: {', '.join(unknown)}")
    folder, failed = (arguments.out or page.RESULTS).absolute(), []
    folder.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the peer needs room on the GPU too
    for request in requests:
        with (
            tempfile.TemporaryDirectory() as cache
        ):  # a new process and cache, so that compile times are cold
            os.environ["XDG_CACHE_HOME"], began = cache, time.perf_counter()
            rounds = arguments.rounds or (3 if arguments.subset else 5)
            child = multiprocessing.get_context("spawn").Process(target=run, args=(request, rounds, folder))
            child.start()
            child.join()
        print(f"{request} took {time.perf_counter() - began:.0f} s", flush=True)
        failed += [request] * bool(child.exitcode)
    if arguments.out is None:
        page.write()
    if failed:
        raise SystemExit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
