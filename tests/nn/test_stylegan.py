import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

import favae_jax as fv
from favae_jax.kernels.dispatch import for_target
from favae_jax.nn.stylegan import Growth
from tests.conftest import QUICK

pytestmark = pytest.mark.usefixtures("quick_images")
NETWORK = fv.nn.InfoStyleGAN(16, 3, 2, width=4, mapping=(6, 6))
RANDOM = np.random.default_rng(0)
CODES, LATENTS = RANDOM.random((8, 2), np.float32), np.float32(RANDOM.normal(size=(8, 5)))
IMAGES = np.float32(RANDOM.uniform(-1, 1, (8, 16, 16, 3)))


def shapes(network, noise):
    return jax.eval_shape(
        network.init_with_output, jax.random.key(0), jnp.ones((1, network.codes)), jnp.ones((1, noise))
    )


@pytest.fixture(scope="module")
def variables():
    random = np.random.default_rng(1)
    made = jax.tree.map(lambda leaf: np.float32(random.normal(size=leaf.shape)), shapes(NETWORK, 5)[1])
    for i in range(2):
        made["params"]["generator"][f"mapping_{i}"]["kernel"] *= 100
    return made


def run(variables, method, *arguments, **options):
    def apply(*arguments):
        return NETWORK.apply(variables, *arguments, method=method, **options)

    return jax.jit(apply, compiler_options=QUICK)(*arguments)


@pytest.mark.parametrize(
    ("network", "noise", "total"),
    [
        (fv.nn.InfoStyleGAN(), 128, 741_259),
        (fv.nn.InfoStyleGAN(128, 3, 9, 128, (256,) * 3), 128, 3_437_852),
        (fv.nn.InfoStyleGAN(128, 3, 9, 512, (512,) * 8), 512, 49_051_676),
    ],
)
def test_the_published_sizes(network, noise, total):
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes(network, noise)[1]["params"])) == total


@pytest.mark.parametrize("side", [8, 512])
def test_the_extreme_resolutions_in_bfloat16_give_float32(side):
    (images, logits, codes), weights = shapes(fv.nn.InfoStyleGAN(side, 3, 9, dtype=jnp.bfloat16), 8)
    assert (images.shape, logits.shape, codes.shape) == ((1, side, side, 3), (1,), (1, 9))
    assert {leaf.dtype for leaf in jax.tree.leaves((images, logits, codes, weights))} == {np.dtype("float32")}


# StyleGAN's layers, one operation at a time.
def layer(weights, x, gain=2**0.5, rate=1.0, then=lambda x: x):
    kernel = weights["kernel"] * gain * rate / np.sqrt(np.prod(weights["kernel"].shape[:-1]))
    if kernel.ndim == 4:
        reach = len(kernel) // 2
        padded = np.pad(x, ((0, 0), (reach, reach), (reach, reach), (0, 0)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape[:2], (1, 2))
        return then(np.einsum("bhwcij,ijco->bhwo", windows, kernel)) + weights["bias"]
    return x @ kernel + rate * weights["bias"]


def leaky(x):
    return np.maximum(x, 0.2 * x)


def blur(x):
    return ndimage.correlate(x, np.outer([1, 2, 1], [1, 2, 1])[None, ..., None] / 16, mode="constant")


def larger(x):
    return x.repeat(2, 1).repeat(2, 2)


def smaller(x):
    return (x[:, ::2, ::2] + x[:, 1::2, ::2] + x[:, ::2, 1::2] + x[:, 1::2, 1::2]) / 4


@pytest.mark.parametrize("growth", [Growth(3.25, 8, 16), Growth(3.25, 4, 16)])
def test_the_generator_in_a_fade_equals_a_plain_one(variables, growth):
    own = variables["params"]["generator"]
    w = np.hstack([LATENTS, CODES @ own["embedding"]]).astype(float)
    w /= np.sqrt((w**2).mean(1, keepdims=True))
    for i in range(2):
        w = leaky(layer(own[f"mapping_{i}"], w, rate=0.01))

    def styled(x, name):
        x, (scale, shift) = leaky(x), np.split(layer(own[f"style_{name}"], w, 1)[:, None, None], 2, -1)
        return (x - x.mean((1, 2), keepdims=True)) / x.std((1, 2), keepdims=True) * (1 + scale) + shift

    x, drawn = (own["constant"] + own["bias"])[None], {}
    for side in (4, 8, 16):
        x = styled(layer(own[f"up_{side}"], larger(x), then=blur) if side > 4 else x, f"{side}_0")
        x = styled(layer(own[f"conv_{side}"], x), f"{side}_1")
        drawn[side] = layer(own[f"rgb_{side}"], x, 1)
    expected = 0.75 * larger(drawn[8]) + 0.25 * drawn[16]
    np.testing.assert_allclose(run(variables, "generate", CODES, LATENTS, growth=growth), expected, atol=2e-3)


def test_the_discriminator_in_a_fade_equals_a_plain_one(variables):
    own = variables["params"]["discriminator"]

    def block(x, side):
        return leaky(layer(own[f"down_{side}"], blur(leaky(layer(own[f"conv_{side}"], x))), then=smaller))

    x = 0.25 * block(leaky(layer(own["rgb_16"], IMAGES)), 16) + 0.75 * leaky(
        layer(own["rgb_8"], smaller(IMAGES))
    )
    x = block(x, 8)
    spread = np.repeat([group.std(0).mean() for group in np.split(x, 2)], 4)
    x = leaky(
        layer(own["conv_4"], np.concatenate([x, np.ones((8, 4, 4, 1)) * spread[:, None, None, None]], -1))
    )
    expected = layer(own["head"], leaky(layer(own["dense"], x.reshape(8, -1))), 1)

    options = {"growth": Growth(3.25, 8, 16), "train": True, "mutable": ["batch_stats"]}
    (logits, codes), tracked = run(variables, "discriminate", IMAGES, **options)
    np.testing.assert_allclose(np.column_stack([logits, codes]), expected, atol=1e-4)
    before, after = (each["batch_stats"]["discriminator"]["spread"] for each in (variables, tracked))
    assert after == pytest.approx(0.9 * before + 0.1 * spread.mean(), rel=1e-4)


def test_under_a_callers_pmap_with_the_cpus_own_convolutions(variables):
    def loss(params, codes, latents):
        _, logits, recovered = NETWORK.apply(variables | {"params": params}, codes, latents)
        return (logits**2).mean() + (recovered**2).mean()

    expected = jax.jit(jax.grad(loss), compiler_options=QUICK)(variables["params"], CODES, LATENTS)
    mapped = jax.pmap(lambda *given: jax.lax.pmean(jax.grad(loss)(*given), "i"), "i", in_axes=(None, 0, 0))
    with for_target(None):
        grads = mapped(variables["params"], CODES.reshape(2, 4, -1), LATENTS.reshape(2, 4, -1))
    for got, wanted in zip(jax.tree.leaves(grads), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(np.asarray(got)[0], wanted, atol=1e-4, rtol=1e-2)
