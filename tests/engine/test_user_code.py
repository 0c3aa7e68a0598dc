"""Edits to a user's own method are noticed, and nothing else is."""

import sys
import types

import pytest

import favae_jax as fv
from favae_jax.engine.user_code import code_digests
from favae_jax.methods import METHODS
from tests.helpers import train_toy

SOURCE = '''
import argparse, functools
import flax.linen as nn
import jax
import favae_jax as fv

GAIN, TRACES, ACTIVATION = 2.0, [], nn.relu
SETTINGS = {"width": 4, "seeds": [0]}
args = argparse.Namespace(depth=1, out="a")

def unused():
    return 1

@functools.partial(jax.jit, static_argnums=1)
def helper(x, power=2):
    TRACES.append(1)
    for _ in range(args.depth):
        if power > 1 and GAIN or power < 0:
            x = x * GAIN
        x = x + 1
    return ACTIVATION(x) ** power

class Net(nn.Module):
    hidden: int = 8

    @property
    def size(self):
        return SETTINGS["width"] + 0

    @nn.compact
    def __call__(self, x):
        """Old words."""
        from user_layers import squash
        return squash(nn.Dense(self.size)(helper(x)))

class Mine(fv.methods.VAE):
    rate: float = 0.1

    def network(self, spec):
        return Net()
'''


def run_cell(monkeypatch, name, source):
    """Code with no file behind it, as in a notebook."""
    module = types.ModuleType(name)
    monkeypatch.setitem(sys.modules, name, module)
    exec(source, vars(module))
    return module


def digests(monkeypatch, old="", new=""):
    layers = "def squash(x):\n    return x / 3\n\ndef other():\n    return 5"
    assert old in SOURCE + layers
    run_cell(monkeypatch, "user_layers", layers.replace(old, new))
    return code_digests(run_cell(monkeypatch, "__main__", SOURCE.replace(old, new)).Mine)


@pytest.mark.parametrize(
    ("old", "new", "part"),
    [
        ("2.0, []", "3.0, []", "helper"),
        ("nn.relu", "nn.gelu", "helper"),
        ("power=2", "power=3", "helper"),
        ("depth=1", "depth=2", "helper"),
        ("        x = x + 1", "            x = x + 1", "helper"),
        ("        x = x + 1", "    x = x + 1", "helper"),
        ("int = 8", "int = 9", "Net"),
        ('"width": 4', '"width": 5', "Net.size"),
        ("nn.Dense", "nn.DenseGeneral", "Net.__call__"),
        ("x / 3", "x / 4", "squash"),
        ("Net()", "Net(3)", "Mine.network"),
    ],
)
def test_an_edit_is_traced_to_its_place(monkeypatch, old, new, part):
    before, after = digests(monkeypatch), digests(monkeypatch, old, new)
    assert {name for name, _ in before.items() ^ after.items()} == {part}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Old words.", "New\n\nwords."),
        ("    TRACES.append(1)", "    # A comment.\n\n    TRACES.append(\n1,\n)"),
        ("if power > 1 and GAIN or power < 0:", "if (\n(power > 1\nand GAIN)\nor power < 0\n):"),
        ("2.0, []", "2.0, [1, 1]"),
        ("return 1", "return 2"),
        ("return 5", "return 6"),
        ('"seeds": [0]', '"seeds": [0, 1]'),
        ('out="a"', 'out="b"'),
        ("spec):", "spec: int) -> int:"),
        ("0.1", "0.2"),  # a setting, which is compared as one
    ],
)
def test_what_the_method_does_not_depend_on_may_change(monkeypatch, old, new):
    assert digests(monkeypatch, old, new) == digests(monkeypatch)


def test_only_the_users_code_counts(monkeypatch):
    parts = {"Mine", "Mine.network", "Net", "Net.size", "Net.__call__", "helper", "squash"}
    assert set(digests(monkeypatch)) == parts
    assert not any(code_digests(kind) for kind in METHODS.values() if kind.__module__.startswith("favae_jax"))


def test_an_edited_method_is_refused_until_it_is_accepted(tmp_path, monkeypatch):
    import tests.toy

    monkeypatch.setattr("jax.clear_caches", lambda: None)  # later tests would compile everything again
    train_toy(tmp_path)

    class Silent(tests.toy.Linear):
        def decode(self, codes, train):
            return 0 * self.decoder(codes)

    monkeypatch.setattr(tests.toy, "Linear", Silent)
    with pytest.raises(fv.UsageError, match=r"'toy' has changed, in .*train.accept_code_changes=true"):
        train_toy(tmp_path, grid__seed=[0, 1])
    run = train_toy(tmp_path, grid__seed=[0, 1], train__accept_code_changes=True)
    [data] = run.manifest.data.values()
    assert run.results.reconstruction[1] > data.baseline > run.results.reconstruction[0]
    assert "accept" not in (tmp_path / "config.yaml").read_text()
    assert len(train_toy(tmp_path, grid__seed=[0, 1]).results) == 2
