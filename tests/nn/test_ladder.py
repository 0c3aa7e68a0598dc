from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import favae_jax as fv
from favae_jax.engine.platforms import Hardware

KEY = jax.random.key(0)


def random_variables(network, rng):
    shapes = jax.eval_shape(network.init, KEY, np.zeros((1, network.length, network.channels)))
    return {
        "params": jax.tree.map(lambda leaf: np.float32(rng.normal(0, 0.5, leaf.shape)), shapes["params"]),
        "batch_stats": jax.tree.map(
            lambda leaf: np.float32(rng.uniform(0.5, 2, leaf.shape) if leaf.ndim else 50),
            shapes["batch_stats"],
        ),
    }


def plain_ladder(params, statistics, x, latents, train):
    """Listing 1 with stock operations, in the layout (batch, channel, time)."""
    updated = {}

    def act(name, h):
        h = h.reshape(*h.shape[:2], -1)
        old, size = statistics[name], h.size // h.shape[1]
        mean, variance = (h.mean((0, 2)), h.var((0, 2))) if train else (old["mean"], old["variance"])
        unbiased = variance * size / (size - 1)
        updated[name] = {
            "mean": 0.9 * old["mean"] + 0.1 * mean,
            "variance": 0.9 * old["variance"] + 0.1 * unbiased,
            "batches": old["batches"] + 1,
        }
        h = (h - mean[:, None]) / jnp.sqrt(variance[:, None] + 1e-5)
        return jax.nn.leaky_relu(h * params[name]["scale"][:, None] + params[name]["bias"][:, None], 0.01)

    def up(name, h, steps):
        return lax.conv_general_dilated(
            h, params[name]["kernel"][::-1].transpose(1, 2, 0), (1,), [(1, 2 - steps % 2)], (2,)
        )

    hidden = [x.transpose(0, 2, 1)]
    for i in range(2 * len(latents)):
        kernel = params[f"down_{i}"]["kernel"].transpose(0, 2, 1)
        hidden.append(act(f"down_{i}", lax.conv_general_dilated(hidden[-1], kernel, (2,), [(1, 1)])))
    heads, d = {}, None
    for level in reversed(range(len(latents))):
        h = hidden[2 * level + 2]
        if latents[level]:
            head = params[f"head_{level}"]
            heads[level] = jnp.split(h.reshape(len(x), -1) @ head["kernel"].T + head["bias"], 2, 1)
            u = act(f"lift_{level}", heads[level][0] @ params[f"lift_{level}"]["kernel"]).reshape(h.shape)
            d = u if d is None else d + params[f"gate_{level}"] * u
        for i in (2 * level + 1, 2 * level):
            d = act(f"up_{i}", up(f"up_{i}", d, hidden[i].shape[2])) if i else up("output", d, x.shape[1])
    out = params["output"]
    decoded = jnp.tanh((d.transpose(0, 2, 1) + out["bias"]) @ out["mix_kernel"].T + out["mix_bias"])
    mean, log_variance = (jnp.hstack([heads[level][k] for level in sorted(heads)]) for k in (0, 1))
    return (decoded, mean, jnp.minimum(log_variance, 4)), updated


@pytest.mark.parametrize(
    ("length", "channels", "latents", "train"),
    [(100, 2, (8, 4, 2), True), (9, 1, (0, 5), True), (21, 3, (3, 2), False)],
)
def test_outputs_gradients_and_statistics_equal_a_plain_reference(rng, length, channels, latents, train):
    network = fv.nn.LadderVAE(length, channels, latents, squash=True)
    variables, x = random_variables(network, rng), np.float32(rng.normal(size=(16, length, channels)))

    def ours(params):
        outputs, new = network.apply({**variables, "params": params}, x, train=train, mutable="batch_stats")
        return outputs, new["batch_stats"]

    def everything(function, params):
        outputs, pull, statistics = jax.vjp(function, params, has_aux=True)
        return outputs, pull(jax.tree.map(jnp.cos, outputs)), statistics if train else 0

    plain = partial(plain_ladder, statistics=variables["batch_stats"], x=x, latents=latents, train=train)
    got = jax.jit(partial(everything, ours), compiler_options=Hardware.present().compiler_options(2))(
        variables["params"]
    )
    want = jax.jit(partial(everything, plain))(variables["params"])
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        np.testing.assert_allclose(a, b, atol=2e-3 * max(np.abs(b).max(), 1))


@pytest.mark.parametrize(
    ("length", "channels", "gates", "features"),
    [(100, 2, [(8, 25), (32, 7)], [200, 224, 256]), (536, 80, [(192, 134), (192, 34)], [25728, 6528, 1728])],
)
def test_sizes_are_those_of_the_papers_listings(length, channels, gates, features):
    params = jax.eval_shape(fv.nn.LadderVAE(length, channels).init, KEY, np.zeros((1, length, channels)))[
        "params"
    ]
    assert [params[f"gate_{level}"].shape for level in range(2)] == gates
    assert [params[f"head_{level}"]["kernel"].shape for level in range(3)] == list(
        zip((16, 8, 4), features, strict=True)
    )


def test_padding_reaches_neither_codes_nor_statistics(rng):
    network = fv.nn.LadderVAE(11, 2, (2, 2))
    variables, x = random_variables(network, rng), np.float32(rng.normal(size=(4, 11, 2)))
    mask = np.arange(11) < np.array([11, 3, 7, 8])[:, None]
    encode = jax.jit(
        lambda x: ravel_pytree(network.apply(variables, x, mask, True, method="encode", mutable=True))[0]
    )
    np.testing.assert_array_equal(encode(x), encode(np.where(mask[..., None], x, 1e9)))


def test_after_one_batch_the_running_statistics_are_that_batchs(rng):
    network, x = fv.nn.LadderVAE(11, 2, (2,)), np.float32(rng.normal(3, 5, (2000, 11, 2)))
    variables = random_variables(network, rng)
    variables["batch_stats"] = jax.tree.map(lambda leaf: leaf * leaf.ndim, variables["batch_stats"])
    trained, statistics = jax.jit(partial(network.apply, train=True, mutable="batch_stats"))(variables, x)
    np.testing.assert_allclose(jax.jit(network.apply)(variables | statistics, x)[0], trained[0], atol=0.01)


def test_a_large_offset_does_not_cancel_the_variance(rng):
    network = fv.nn.LadderVAE(100, 2, (2,), squash=True)
    variables, x = random_variables(network, rng), np.float32(rng.normal(1e4, 1, (16, 100, 2)))
    (_, mean, _), _ = jax.jit(partial(network.apply, train=True, mutable=True))(variables, x)
    (_, want, _), _ = jax.jit(partial(plain_ladder, latents=(2,), train=True))(
        variables["params"], variables["batch_stats"], x
    )
    np.testing.assert_allclose(mean, want, atol=0.02)


def test_trains_under_a_callers_pmap(rng):
    network, optimiser = fv.nn.LadderVAE(8, 1, (2,)), optax.adam(0.02)
    x = np.float32(rng.normal(size=(2, 16, 1, 1)) * np.linspace(-1, 1, 8)[:, None])

    @partial(jax.pmap, axis_name="devices")
    def train(x):
        def step(carry, key):
            def loss(params):
                (decoded, _, _), new = network.apply(
                    {**variables, "params": params}, x, key, train=True, mutable="batch_stats"
                )
                return ((decoded - x) ** 2).mean(), new

            variables, moments = carry
            (value, new), grads = jax.value_and_grad(loss, has_aux=True)(variables["params"])
            updates, moments = optimiser.update(lax.pmean(grads, "devices"), moments)
            return ({**new, "params": optax.apply_updates(variables["params"], updates)}, moments), value

        variables = network.init(KEY, x)
        return lax.scan(step, (variables, optimiser.init(variables["params"])), jax.random.split(KEY, 200))

    (variables, _), losses = train(x)
    assert np.all(losses[:, -10:].mean(1) < 0.15 * x.var())
    kernels = np.asarray(variables["params"]["down_0"]["kernel"])
    np.testing.assert_array_equal(kernels[0], kernels[1])


def test_gradients_are_right_under_a_callers_shard_map(rng):
    network = fv.nn.LadderVAE(8, 1, (2,))
    variables, x = random_variables(network, rng), np.float32(rng.normal(size=(8, 8, 1)))

    def loss(params, x):
        return (network.apply({**variables, "params": params}, x, train=True, mutable=True)[0][0] ** 2).mean()

    mesh = Mesh(np.array(jax.devices()[:2]), ("data",))
    sharded = jax.shard_map(
        lambda p, x: lax.pmean(loss(p, x), "data"), mesh=mesh, in_specs=(P(), P("data")), out_specs=P()
    )
    got = jax.jit(jax.grad(sharded))(variables["params"], x)
    want = jax.jit(jax.grad(lambda p: (loss(p, x[:4]) + loss(p, x[4:])) / 2))(variables["params"])
    np.testing.assert_allclose(ravel_pytree(got)[0], ravel_pytree(want)[0], atol=1e-4)


def test_a_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"\(batch, 8, 2\), got \(1, 2, 8\)"):
        fv.nn.LadderVAE(8, 2).init(KEY, np.zeros((1, 2, 8)))
