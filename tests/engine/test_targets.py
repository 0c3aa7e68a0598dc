"""What the engine traces its programs for, and when it reuses them."""

import jax
import jax.numpy as jnp
import numpy as np

import favae_jax as fv
from favae_jax.kernels.dispatch import Kernel, Target, for_target, target_platform
from tests.helpers import waves

FORMS = {"plain": lambda x: x + 1, "cpu": lambda x: x + 2, "gpu": lambda x: x + 3}
form_number = Kernel("form_number", FORMS, {"cpu": "cpu", "gpu": "gpu"})


@fv.register("witness")
class Witness(fv.methods.Method):
    """Reports the form and the precision that each of its programs was traced with."""

    resolved_for: str = fv.static("")

    def resolve(self, spec, steps):
        return self.replace(resolved_for=target_platform())

    def init(self, key, spec):
        return {"start": form_number(0.0), "advance": 0.0, "highest": 0.0}

    def step(self, state, batch, key, clock):
        highest = jnp.float32(jax.config.jax_default_matmul_precision == "highest")
        return state | {"advance": form_number(jnp.float32(0)), "highest": highest}, {"loss": highest}

    def encode(self, state, x, mask=None):
        return fv.methods.Encoding(form_number(0 * x[:, 0]))

    def columns(self, state):
        return state | {"score": form_number(0.0)}


def witness(out):
    config = {"method": {"name": "witness"}, "train": {"steps": 1}}
    run = fv.train(config, data=waves().x, out=out, quiet=True)
    model, row = run.member(0), run.results.iloc[0]
    forms = {row["start"], row["advance"], row["score"], *np.unique(model.encode(waves().x, batch_size=16))}
    return model.method.resolved_for, forms, row["highest"]


def test_every_program_follows_the_target_and_the_callers_precision(tmp_path):
    assert witness(tmp_path / "a") == ("cpu", {2}, 0)
    with for_target(Target("gpu")):
        assert witness(tmp_path / "b") == ("gpu", {3}, 0)
    with for_target(Target("cpu", (("form_number", "plain"),))):
        assert witness(tmp_path / "c") == ("cpu", {1}, 0)
    with jax.default_matmul_precision("highest"):
        assert witness(tmp_path / "d") == ("cpu", {2}, 1)


def test_a_second_run_reuses_the_programs(tmp_path, caplog):
    witness(tmp_path / "a")
    with jax.log_compiles():
        witness(tmp_path / "b")
    assert "advance" not in caplog.text
