import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from favae_jax.kernels.conv2d import CONV2D, conv, conv_transpose
from favae_jax.kernels.dispatch import Target, for_target
from favae_jax.kernels.resample import blur
from tests.conftest import QUICK


def in_form(form):
    return for_target(Target("cpu" if form == "winograd" else "gpu", (("conv2d", form),)))


def assert_same_as_plain(form, function, *arrays):
    results = []
    for name in (form, "plain"):
        with in_form(name):
            results.append(jax.tree.leaves(jax.jit(function, compiler_options=QUICK)(*arrays)))
    for got, expected in zip(*results, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4 * np.abs(expected).max())


def derivatives(function, x, kernel):
    """The value, its gradients, and the gradients of a penalty on one of those, as R1 needs."""

    def penalty(x, kernel):
        value, pull = jax.vjp(function, x, kernel)
        grads = pull(jnp.cos(value))
        return (grads[0] ** 2).sum(), (value, grads)

    return jax.grad(penalty, (0, 1), has_aux=True)(x, kernel)


def normal(rng, *shape):
    return np.float32(rng.normal(0, 0.3, shape))


@pytest.mark.parametrize(("taps", "stride"), [(1, 1), (3, 1), (2, 2), (4, 2)])
def test_the_plain_form_is_a_correlation_and_its_transpose(rng, taps, stride):
    x, kernel, y = (
        normal(rng, 2, 4, 6, 3),
        normal(rng, taps, taps, 3, 5),
        normal(rng, 2, 4 // stride, 6 // stride, 5),
    )
    padded = np.pad(x, [(0, 0), *[((taps - stride) // 2,) * 2] * 2, (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (taps, taps), (1, 2))[:, ::stride, ::stride]
    expected = np.einsum("bhwcij,ijco->bhwo", windows, kernel)
    with in_form("plain"):
        np.testing.assert_allclose(conv(x, kernel, stride), expected, atol=1e-5)
        assert np.vdot(conv_transpose(y, kernel, stride), x) == pytest.approx(np.vdot(y, expected), abs=1e-5)


@pytest.mark.parametrize(
    ("shape", "taps", "stride"),
    [
        ((6, 12, 8, 3), 3, 1),  # tiles of 4
        ((1, 3, 5, 9), 3, 1),  # tiles of 1
        ((6, 24, 16, 8), 4, 2),
        ((6, 12, 8, 8), 4, 2),  # tiles of 2
        ((2, 6, 4, 3), 4, 2),  # planes
        ((2, 6, 4, 3), 2, 2),
        ((2, 3, 4, 3), 1, 1),
    ],
)
def test_the_cpus_form_and_its_second_derivatives(rng, shape, taps, stride):
    both = functools.partial(derivatives, functools.partial(conv, stride=stride))
    assert_same_as_plain("winograd", both, normal(rng, *shape), normal(rng, taps, taps, shape[3], 5))


@pytest.mark.parametrize("form", ["grouped", "matmul"])
@pytest.mark.parametrize(
    ("taps", "stride", "channels", "features", "axes"),
    [
        (3, 1, 8, 9, (0, 0)),
        (4, 2, 8, 9, (0, 0)),
        (2, 2, 9, 8, (0, 0)),
        (4, 2, 1, 20, (0, 0)),
        (1, 1, 8, 3, (0, 0)),
        (4, 2, 8, 9, (0, None)),
        (4, 2, 8, 24, (None, 0)),
        (4, 2, 3, 5, None),
    ],
)
def test_an_accelerators_forms_and_their_second_derivatives(
    rng, form, taps, stride, channels, features, axes
):
    both = functools.partial(derivatives, functools.partial(conv, stride=stride))
    shapes = (2, 4, 6, channels), (taps, taps, channels, features)
    arrays = [
        normal(rng, *[3] * (axis == 0), *shape)
        for shape, axis in zip(shapes, axes or [None] * 2, strict=True)
    ]
    assert_same_as_plain(form, jax.vmap(both, axes) if axes else both, *arrays)


def there_and_back(x, kernel):
    return conv_transpose(jnp.sin(conv(x, kernel, 2)), kernel, 2)


@pytest.mark.parametrize("form", sorted(set(CONV2D.forms) - {"plain"}))
def test_forward_mode_under_vmap(rng, form):
    def pushed(x, kernel):
        return jax.jvp(there_and_back, (x, kernel), (x**2, kernel**2))

    assert_same_as_plain(form, jax.vmap(pushed), normal(rng, 2, 2, 4, 6, 8), normal(rng, 2, 4, 4, 8, 8))


def test_grouped_convolutions_under_several_vmaps(rng):
    """The middle one maps the images alone, as `jacfwd` does."""
    nested = jax.vmap(jax.vmap(jax.vmap(functools.partial(derivatives, there_and_back)), (0, None)))
    x, kernel = normal(rng, 2, 2, 3, 1, 4, 2, 8), normal(rng, 2, 3, 4, 4, 8, 8)
    assert_same_as_plain("grouped", nested, x, kernel)


def test_members_whose_batch_is_split_over_devices_gather_no_images(rng):
    """The mesh is that of `train.data_parallel=2`."""
    mesh = Mesh(np.reshape(jax.devices(), (1, 2)), ("member", "data"))
    x = jax.device_put(normal(rng, 3, 4, 4, 4, 8), jax.NamedSharding(mesh, P("member", "data")))
    members, kernel = jax.vmap(functools.partial(derivatives, there_and_back)), normal(rng, 3, 4, 4, 8, 8)
    function = jax.shard_map(
        members,
        mesh=mesh,
        in_specs=P("member"),
        out_specs=P("member"),
        axis_names={"member"},
        check_vma=False,
    )
    assert_same_as_plain("grouped", function, x, kernel)
    with in_form("grouped"):
        text = jax.jit(function, compiler_options=QUICK).lower(x, kernel).compile().as_text()
    assert "all-reduce" in text and "all-gather" not in text


@pytest.mark.parametrize("form", [None, *sorted(set(CONV2D.forms) - {"plain", "winograd"})])
def test_values_and_gradients_under_a_callers_shard_map(rng, form):
    x, kernel = normal(rng, 4, 4, 4, 8), normal(rng, 4, 4, 8, 8)

    def loss(kernel, x):
        return (blur(there_and_back(x, kernel)) ** 2).sum()

    shared = jax.shard_map(
        lambda *given: jax.lax.psum(loss(*given), "i"),
        mesh=Mesh(jax.devices(), "i"),
        in_specs=(P(), P("i")),
        out_specs=P(),
    )
    with in_form(form) if form else for_target(None):
        got = jax.jit(jax.value_and_grad(shared), compiler_options=QUICK)(kernel, x)
    with in_form("plain"):
        expected = jax.jit(jax.value_and_grad(loss), compiler_options=QUICK)(kernel, x)
    for ours, wanted in zip(got, expected, strict=True):
        np.testing.assert_allclose(ours, wanted, atol=1e-4 * np.abs(wanted).max())
