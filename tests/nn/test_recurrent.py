import jax
import jax.numpy as jnp
import numpy as np

from favae_jax.nn.recurrent import Bidirectional


def plain_lstm(kernel, x, offset):
    def step(carry, given):
        hidden, cell = carry
        i, f, g, o = jnp.split(jnp.hstack([hidden, given]) @ kernel + offset, 4, axis=1)
        cell = jax.nn.sigmoid(f) * cell + jax.nn.sigmoid(i) * jnp.tanh(g)
        hidden = jax.nn.sigmoid(o) * jnp.tanh(cell)
        return (hidden, cell), hidden

    zeros = jnp.zeros((x.shape[2], kernel.shape[1] // 4))
    return jax.lax.scan(step, (zeros, zeros), x.transpose(1, 2, 0))[1].transpose(2, 0, 1)


def test_both_directions_stop_at_each_sequences_end(rng):
    x, steady = np.float32(rng.normal(size=(2, 6, 2))), np.float32(rng.normal(size=(1, 2)))
    params = {
        name: {"kernel": np.float32(rng.normal(size=(6, 12))), "bias": np.float32(rng.normal(size=12))}
        for name in ("ahead", "back")
    }

    @jax.jit
    def both():
        run = Bidirectional(3).bind({"params": params})
        row = jnp.concatenate([x[:, :4, :1], jnp.full((1, 4, 1), steady[0, 0])])
        ahead, back = (
            plain_lstm(params[name]["kernel"], given, params[name]["bias"])[..., 0]
            for name, given in (("ahead", row), ("back", row[:, ::-1]))
        )
        return [run(x, steady, jnp.array([4, 6]), every)[..., 0] for every in (True, False)], ahead, back

    (every, ends), ahead, back = jax.device_get(both())
    np.testing.assert_allclose(every[:, :4], np.vstack([ahead, back[:, ::-1]]), atol=1e-5)
    np.testing.assert_allclose(ends, np.hstack([ahead[:, -1], back[:, -1]]), atol=1e-5)
