"""Motion-capture clips in the Biovision Hierarchy format, as the root's position and every joint's angles."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from favae_jax.data.columns import from_files
from favae_jax.data.dataset import Dataset
from favae_jax.data.folders import Folder
from favae_jax.data.labels import Columns
from favae_jax.data.options import ReadOptions
from favae_jax.errors import UsageError

SUFFIXES = (".bvh",)


def _columns(content: bytes) -> Columns:
    import pybvh

    with tempfile.TemporaryDirectory() as folder:  # the library reads only from a path that ends in .bvh
        path = Path(folder, "clip.bvh")
        path.write_text(content.decode("utf-8-sig", "replace"), errors="replace", newline="")
        try:
            clip = pybvh.read_bvh_file(path, world_up="+y", warn_on_world_up_disagreement=False)
        except (ValueError, IndexError) as error:
            raise UsageError(
                f"it is not a whole BVH file ({str(error).replace(str(path), 'the file')})"
            ) from None
    angles = clip.joint_angles.reshape(clip.frame_count, -1)
    # A first frame with most of the next one's angles exactly zero is a rest pose that a converter has added.
    first = int(len(angles) > 2 and 2 * np.count_nonzero(angles[0]) < np.count_nonzero(angles[1]))
    names = [f"{clip.joint_names[0]}_{axis}position" for axis in "XYZ"]
    joints = [name.casefold() for name in clip.joint_names]
    for number, (joint, order) in enumerate(zip(clip.joint_names, clip.euler_orders, strict=True)):
        # The library keeps a name's first word, which all of "Bip01 Head", "Bip01 Neck", ... share.
        joint += f"_{number}" * (joints.count(joint.casefold()) > 1)
        names += [f"{joint}_{axis}rotation" for axis in order]
    values = np.hstack(
        [clip.root_pos[first:], np.degrees(np.unwrap(angles[first:], axis=0))], dtype=np.float32
    )
    return dict(zip(names, values.T, strict=True))


def read_bvh(folder: Folder, files: Sequence[str], options: ReadOptions) -> Dataset:
    """One sequence for each file. Angles are in degrees, with no jump where they pass 180."""
    return from_files(folder, files, options, _columns, all_channels=True)
