import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P
from scipy.special import expit

from favae_jax.kernels.dispatch import Target, for_target
from favae_jax.kernels.lstm import Layer, lstm
from favae_jax.kernels.rnn import rnn

QUICK = {"xla_backend_optimization_level": 0}
HIDDEN, BATCH = 3, 4


def in_form(form):
    return for_target(Target("cpu" if form == "cpu" else "gpu", (("lstm", form), ("rnn", form))))


def draw(rng, *shapes):
    return [np.float32(rng.normal(0, 0.5, shape)) for shape in shapes]


def layer(rng, channels, steps, steady=0, batch=BATCH):
    shapes = (HIDDEN + channels + steady, 4 * HIDDEN), 4 * HIDDEN, (channels, steps, batch)
    return Layer(*draw(rng, *shapes), *draw(rng, (steady, batch)) if steady else ())


def assert_forms_agree(function, *arguments, forms=("cpu", "unrolled")):
    def with_gradients(*arguments):
        out, pull = jax.vjp(function, *arguments)
        return out, pull(jax.tree.map(lambda x: jnp.cos(jnp.arange(x.size)).reshape(x.shape), out))

    results = {}
    for form in ("plain", *forms):
        with in_form(form):
            results[form] = jax.tree.leaves(jax.jit(with_gradients, compiler_options=QUICK)(*arguments))
        for got, expected in zip(results[form], results["plain"], strict=True):
            np.testing.assert_allclose(got, expected, atol=2e-5, rtol=1e-5, err_msg=form)


def test_the_plain_lstm_follows_the_equations(rng):
    kernel, bias, x, steady = given = layer(rng, 2, 3, steady=1)
    with in_form("plain"):
        (outputs,) = jax.jit(functools.partial(lstm, every=True))([given])
    hidden = cell = np.zeros((HIDDEN, BATCH))
    for t in range(3):
        i, f, g, o = np.split(kernel.T @ np.vstack([hidden, x[:, t], steady]) + bias[:, None], 4)
        cell = expit(f) * cell + expit(i) * np.tanh(g)
        hidden = expit(o) * np.tanh(cell)
        np.testing.assert_allclose(outputs[:, t], hidden, atol=1e-6)


@pytest.mark.parametrize(
    ("count", "channels", "steps", "steady", "every"),
    [(2, 2, 23, 0, False), (1, 0, 1, 2, True), (1, 16, 21, 1, True)],
    ids=["two narrow layers", "no input, one step", "wide"],
)
def test_each_lstm_equals_the_plain_one(rng, count, channels, steps, steady, every):
    layers = [layer(rng, channels, steps, steady) for _ in range(count)]
    assert_forms_agree(functools.partial(lstm, every=every), layers)


@pytest.mark.parametrize("steps", [2, 5])
def test_the_cpus_gradient_is_right_for_a_single_sequence(rng, steps):
    given = layer(rng, 2, steps, batch=1)
    assert_forms_agree(lambda x: lstm([given._replace(x=x)], every=False), given.x, forms=["cpu"])


def test_each_rnn_equals_the_plain_one(rng):
    assert_forms_agree(rnn, *draw(rng, (HIDDEN, HIDDEN), (HIDDEN, 2), HIDDEN, (2, 22, BATCH)))


@pytest.mark.parametrize("form", ["plain", "cpu", "unrolled"])
def test_a_batch_can_be_split_by_shard_map(rng, form):
    kernel, bias, x, _ = layer(rng, 2, 2)

    def total(kernel, bias, x):
        return lstm([Layer(kernel, bias, x)], every=False)[0].sum()

    mesh = jax.make_mesh((2,), ("data",), (jax.sharding.AxisType.Auto,))
    split = jax.shard_map(
        lambda *given: jax.lax.psum(total(*given), "data"),
        mesh=mesh,
        in_specs=(P(), P(), P(None, None, "data")),
        out_specs=P(),
    )
    with in_form(form):
        both = jax.jit(
            lambda *given: [jax.grad(f, (0, 1))(*given) for f in (split, total)], compiler_options=QUICK
        )
        for got, expected in zip(*both(kernel, bias, x), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-5)


def test_an_accelerators_gradient_keeps_less_than_the_gates(rng):
    steps = 200
    given = layer(rng, 1, steps)
    with for_target(Target("gpu")):
        pull = jax.eval_shape(lambda: jax.vjp(functools.partial(lstm, every=False), [given])[1])
    assert sum(saved.size for saved in jax.tree.leaves(pull)) < steps * BATCH * 4 * HIDDEN
