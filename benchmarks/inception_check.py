"""Compare the Inception features of `favae_jax.fid` with pytorch-fid's.

    pip install pytorch-fid
    python benchmarks/inception_check.py [pt_inception-2015-12-05-6726825d.pth]

Without a file, both networks get the same random weights and nothing is downloaded. Either way the weights reach
`load_inception` through the documented conversion command. The exit code is 1 if the features differ.
"""

import argparse
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from unittest import mock

import numpy as np

from favae_jax import fid

SHAPES = [(64, 64, 1), (128, 128, 3), (218, 178, 3), (299, 299, 3), (512, 512, 3)]
#: The images, and the features of each, whose values under random weights `tests/test_fid.py` holds.
TEST_SHAPE, TEST_FEATURES = (40, 350, 3), slice(100, None, 190)
TOLERANCE = 1e-5


def random_weights(shapes: Mapping[str, tuple[int, ...]], seed: int = 0) -> dict[str, np.ndarray]:
    """Weights that keep the signal's size through all layers, with variances small enough for epsilon to count."""
    ranges = {"weight": (0.08, 0.12), "running_var": (0.005, 0.015)}
    weights = {}
    for name, shape in shapes.items():
        limit = np.sqrt(6 / np.prod(shape[1:])) if len(shape) > 1 else 0.05
        low, high = ranges.get(name.partition(".bn.")[2], (-float(limit), float(limit)))
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        weights[name] = low + (high - low) * rng.random(shape, np.float32)
    return weights


def random_images(shape: tuple[int, ...], seed: int = 0) -> np.ndarray:
    """Three images of noise, of falling brightness."""
    noise = np.random.default_rng(seed).random((3, *shape))
    return (noise * np.array([256, 160, 64])[:, None, None, None]).astype(np.uint8)


def main() -> None:
    import torch
    from pytorch_fid import inception

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("weights", nargs="?", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    if options.weights:
        state = torch.load(options.weights, "cpu", weights_only=True)
    else:
        weights = random_weights(fid.tensor_shapes() | {"fc.bias": (1008,)}, options.seed)
        state = {name: torch.from_numpy(tensor) for name, tensor in weights.items()}
    # pytorch-fid loads strictly, so this also checks every name and shape.
    with mock.patch.object(inception, "load_state_dict_from_url", return_value=state):
        peer = inception.InceptionV3().eval()
    with tempfile.TemporaryDirectory() as folder:
        torch.save(state, Path(folder) / "weights.pth")
        subprocess.run([sys.executable, "-c", fid.CONVERT, "weights.pth"], cwd=folder, check=True)
        features = fid.load_inception(Path(folder) / "inception.npz", batch_size=2)

    errors = []
    for shape in [*SHAPES, TEST_SHAPE]:
        images = random_images(shape, options.seed)
        pixels = torch.from_numpy(images).permute(0, 3, 1, 2).expand(-1, 3, -1, -1) / 255
        expected = peer(pixels)[0].flatten(1).numpy()
        errors.append(abs(features(images) - expected).max() / expected.max())
        between = np.ptp(expected, axis=0).max() / expected.max()
        print(f"{shape}: off by {errors[-1]:.1e} of the largest feature; the images differ by {between:.1e}")
    print("pytorch-fid's values for the test:", expected[:, TEST_FEATURES].astype(float).round(5).tolist())
    sys.exit(0 if np.max(errors) < TOLERANCE else 1)


if __name__ == "__main__":
    main()
