import io
import subprocess
import sys

import numpy as np
import pytest

from favae_jax import UsageError
from favae_jax.data.sources import read

TS = """# two short paths
@problemName Tiny
@univariate false
@dimensions 2
@equalLength true
@seriesLength 3
@classLabel true up down
@data
1,2,3:4,5,6:up
3,2,1:6,5,4.5:down
"""


@pytest.mark.parametrize(
    "text",
    [
        TS,
        TS.upper(),
        TS.replace("\n", "\r\n"),
        "\ufeff" + TS,
        TS.replace("\n", "\n\n"),
        TS.replace(",", ", "),
        "My data\n" + TS,
    ],
    ids=["clean", "capitals", "crlf", "mark", "blank rows", "spaces", "title"],
)
def test_ts_as_people_save_it(tmp_path, text):
    (tmp_path / "a.TS").write_bytes(text.encode())
    data = read(tmp_path / "a.TS")
    assert data.x.tolist() == [[[1, 4], [2, 5], [3, 6]], [[3, 6], [2, 5], [1, 4.5]]]
    assert data.factors.tolist() == [[1], [0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TS[:-9], "line 10: expected 2 channel"),
        (TS[:-3], "line 10: the label 'do'"),
        (TS[:40], "no @data"),
        (TS.replace("1,2,3", "1,inf,3"), "line 9: a value is infinite"),
        (TS.replace("4.5", "4,5"), "line 10: a channel has 4 values where 3"),
        (TS.replace("1,2,3", "1;2;3"), "line 9.*1;2;3"),
        ("@timeStamps true\n@data\n(1,5),(0,6)\n", "time stamps that begin with 1 do not rise"),
    ],
)
def test_a_bad_ts_file_is_named_with_its_fault(tmp_path, text, message):
    (tmp_path / "a.ts").write_text(text)
    with pytest.raises(UsageError, match=f"a.ts: .*{message}"):
        read(tmp_path / "a.ts")


@pytest.mark.parametrize(
    ("name", "shape", "classes"),
    [
        ("Libras", (180, 45, 2), 15),
        ("GunPoint", (50, 150, 1), 2),
        ("BasicMotions", (40, 100, 6), 4),
        ("JapaneseVowels", (270, 26, 12), 9),
    ],
)
def test_archive_files(shared, name, shape, classes):
    data = read(shared / "data" / "uea_ucr" / name / f"{name}_TRAIN.ts")
    assert (data.x.shape, len(np.unique(data.factors))) == (shape, classes)


def test_ts_equals_the_same_data_as_tsv(shared):
    stem = shared / "data" / "uea_ucr" / "GunPoint" / "GunPoint_TRAIN"
    np.testing.assert_allclose(read(f"{stem}.ts").x[..., 0], np.loadtxt(f"{stem}.tsv")[:, 1:])


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_numpy_files_are_read_whole_or_refused(tmp_path, suffix):
    x, buffer, path = np.arange(600.0).reshape(20, 30), io.BytesIO(), tmp_path / f"a{suffix}"
    np.save(buffer, x) if suffix == ".npy" else np.savez(buffer, x=x, factors=np.arange(20))
    path.write_bytes(buffer.getvalue())
    np.testing.assert_array_equal(read(path).x, x[..., None])
    for size in (0, 50, 2000):
        path.write_bytes(buffer.getvalue()[:size])
        with pytest.raises(UsageError, match=rf"a\{suffix}: .*(truncated|not a NumPy)"):
            read(path)


def test_pickles_missing_files_and_missing_arrays_are_refused(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}, {}]))
    np.savez(tmp_path / "other.npz", data=np.ones((3, 3)), more=np.ones((3, 3)))
    for name, message in {
        "objects.npy": "pickle",
        "other.npz": "choose the array",
        "gone.ts": "No such file",
        "a.xlsx": "expected a",
    }.items():
        with pytest.raises(UsageError, match=f"{name}: .*{message}"):
            read(tmp_path / name)


def test_prepared_tfds_datasets(tmp_path):
    # In its own process: TFDS fixes its data folder on import.
    script = f"""
import io, os
os.environ["TFDS_DATA_DIR"] = {str(tmp_path)!r}
import numpy as np, tensorflow_datasets as tfds
from PIL import Image
from favae_jax.data.options import ReadOptions
from favae_jax.data.sources import read

class Ramps(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    def _info(self):
        features = {{"x": tfds.features.Tensor(shape=(4, 2), dtype=np.float32), "factors": np.int64}}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))
    def _split_generators(self, manager):
        return {{"train": self._generate_examples()}}
    def _generate_examples(self):
        return ((i, {{"x": np.full((4, 2), i, np.float32), "factors": i}}) for i in range(6))

def png(pixels):
    file = io.BytesIO()  # TFDS would need TensorFlow to encode an array
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()

class Dots(Ramps):
    def _info(self):
        features = {{"image": tfds.features.Image(shape=(8, 8, 1)), "label_x": np.int64, "value_x": np.float32}}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))
    def _generate_examples(self):
        dots = np.eye(64, dtype=np.uint8).reshape(64, 8, 8)
        return ((i, {{"image": png(dots[i]), "label_x": i, "value_x": i / 5}}) for i in range(6))

class Faces(Ramps):
    def _info(self):
        features = {{"image": tfds.features.Image(), "attributes": {{"Bald": np.bool_}}}}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))
    def _generate_examples(self):
        for i in range(4):
            yield i, {{"image": png(np.full((9 + i, 12, 3), (i, 9, 0), np.uint8)), "attributes": {{"Bald": i > 1}}}}

class Digits(Ramps):
    def _info(self):
        mnist = tfds.builder_cls("mnist")._info(self)
        return tfds.core.DatasetInfo(builder=self, features=mnist.features, supervised_keys=mnist.supervised_keys)
    def _generate_examples(self):
        return ((i, {{"image": png(np.full((28, 28), 255 * (i % 2), np.uint8)), "label": i}}) for i in range(4))

for builder in (Ramps, Dots, Faces, Digits):
    builder(file_format="array_record").download_and_prepare()
data = read("tfds:ramps")
print(data.x.shape, (data.x[:, 0, 0] == data.factors[:, 0]).all())
data = read("tfds:dots")
print(data.factor_names, (data.x[:].reshape(6, 64) == 255 * np.eye(64)[data.factors[:, 0]]).all())
data = read("tfds:faces", ReadOptions(resolution=8))
print(data.x.shape, data.factor_names, ((data.x[:][:, 0, 0, 0] > 1) == data.factors[:, 0]).all())
data = read("tfds:digits", ReadOptions(binarise=True))
print(data.x.shape, (data.x[:].mean((1, 2, 3)) == 255 * (data.factors[:, 0] % 2)).all())
"""
    (tmp_path / "make.py").write_text(script)
    done = subprocess.run([sys.executable, tmp_path / "make.py"], capture_output=True, text=True)
    assert done.stdout.endswith(
        "(6, 4, 2) True\n('x',) True\n(4, 8, 8, 3) ('Bald',) True\n(4, 28, 28, 1) True\n"
    ), done.stderr
