import jax
import jax.numpy as jnp
import numpy as np
import pytest

from favae_jax.kernels.autodiff import with_gradient


def plain(x, weight, mask):
    return jnp.where(mask, jnp.sin(x) * weight, 0), (x**2).sum()


def backward(saved, grads):
    x, weight, mask = saved
    grad = jnp.where(mask, grads[0], 0)
    return grad * jnp.cos(x) * weight + 2 * x * grads[1], (grad * jnp.sin(x)).sum(), None


custom = with_gradient(plain, lambda *inputs: (plain(*inputs), inputs), backward)
TRANSFORMATIONS = {
    "grad": jax.grad,
    "jacfwd": jax.jacfwd,
    "hessian": jax.hessian,
    "jacfwd twice": lambda f: jax.jacfwd(jax.jacfwd(f)),
    "jacrev twice": lambda f: jax.jacrev(jax.jacrev(f)),
    "jacrev of jacfwd": lambda f: jax.jacrev(jax.jacfwd(f)),
    "grad of vmap": lambda f: jax.grad(lambda x: jax.vmap(f, 1)(jnp.stack([x, 2 * x], 1)).sum()),
    "grad of scan": lambda f: jax.grad(lambda x: jax.lax.map(f, jnp.stack([x, 2 * x])).sum()),
    "grad of checkpoint": lambda f: jax.grad(jax.checkpoint(f)),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_derivatives_are_those_of_the_plain_function(name):
    def derivative(function):
        def scalar(x):
            values, total = function(x, x[0] * x[1], np.array([True, False, True]))
            return (values**2).sum() * total

        return jax.jit(TRANSFORMATIONS[name](scalar))(np.array([0.3, -1.2, 0.8], np.float32))

    np.testing.assert_allclose(derivative(custom), derivative(plain), rtol=1e-5, atol=1e-6)


def test_reverse_mode_runs_the_given_rule():
    doubled = with_gradient(lambda x: x, lambda x: (x, None), lambda _, grad: (2 * grad,))
    assert jax.grad(doubled)(1.0) == 2
