"""From a user's own file to a score, with no key that says how to read it."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml

import favae_jax as fv
from tests.helpers import TOY, flat_state, train_toy, waves


def test_a_shuffled_csv_in_a_bracketed_folder_agrees_with_the_same_arrays(favae, tmp_path, monkeypatch, rng):
    (project := tmp_path / "Thesis [2027]").mkdir()
    monkeypatch.chdir(project)
    x, factors = waves().x.round(3), pd.DataFrame(waves().factors, columns=["amplitude", "slope"])
    ids = np.array(["-5", "007", "=1+1", *(f"take {i:02d}" for i in range(57))])
    steps = pd.DataFrame(x.reshape(-1, 2), columns=["ax", "ay"])
    steps = steps.assign(recording_id=ids.repeat(13), time=np.tile(np.arange(13) / 50, 60))
    steps = steps.iloc[rng.permutation(len(steps))]
    steps.to_csv("sensors[1].csv", index=False)
    factors.assign(recording_id=ids).iloc[rng.permutation(60)].to_csv("factors.csv", index=False)
    (project / "toy.yaml").write_text(yaml.safe_dump(TOY))

    plain = train_toy(tmp_path / "plain", data=np.float32(x))
    assert favae("train", "toy.yaml", "data.source=sensors[1].csv", "--out", "seed=[0]")[0] == 0
    np.testing.assert_allclose(flat_state(fv.load("seed=[0]"), 0), flat_state(plain, 0), rtol=1e-3, atol=1e-4)

    codes = plain.member().encode(x)
    first_seen = pd.Index(ids).get_indexer(steps.recording_id.unique())
    assert favae("encode", "seed=[0]", "sensors[1].csv", "--out", "codes.npy")[0] == 0
    np.testing.assert_allclose(np.load("codes.npy"), codes[first_seen], atol=1e-3)

    [expected] = fv.metrics.score(np.load("codes.npy"), factors.to_numpy()[first_seen], "mig")
    for name in ("codes.csv", "codes.parquet"):
        assert favae("encode", "seed=[0]", "sensors[1].csv", "--out", name)[0] == 0
        code, out, errors = favae("score", name, "factors.csv", "--metrics", "mig", "--json")
        assert code == 0, errors
        assert json.loads(out)["mig"] == pytest.approx(float(expected.value), abs=1e-6)
