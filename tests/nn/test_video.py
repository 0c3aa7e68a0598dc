"""Layer shapes against Listings 2 and 3 of FAVAE's appendix."""

import jax
import jax.numpy as jnp

import favae_jax as fv


def weights(network, shape):
    params = jax.eval_shape(network.init, jax.random.key(0), jnp.ones((2, *shape)))["params"]
    return jax.tree.map(lambda leaf: leaf.shape, params)


def ladder_sizes(ladder):
    """Each convolution's (in, out) channels down and up, each head's (in, out), each lift's, and the gates."""
    return (
        [ladder[f"down_{i}"]["kernel"][::-2] for i in range(6)],
        [ladder[f"up_{i}" if i else "output"]["kernel"][:0:-1] for i in range(6)],
        [ladder[f"head_{level}"]["kernel"][::-1] for level in range(3)],
        [ladder[f"lift_{level}"]["kernel"] for level in range(3)],
        [ladder["gate_0"], ladder["gate_1"], ladder["output"]["mix_kernel"]],
    )


def test_listing_2():
    own = weights(fv.nn.VideoLadderVAE((8, 64, 64, 3)), (8, 64, 64, 3))
    assert ladder_sizes(own["ladder"]) == (
        [(48, 96), (96, 192), *[(192, 192)] * 4],
        [(96, 48), (192, 96), *[(192, 192)] * 4],
        [(384, 16), (192, 8), (192, 4)],
        [(8, 384), (4, 192), (2, 192)],
        [(192, 2), (192, 1), (48, 48)],
    )
    outer, inner = {"kernel": (4, 4, 3, 128)}, [{"kernel": (4, 4, 128, 128)}] * 3
    encoder, decoder = own["frame_encoder"], own["frame_decoder"]
    assert [encoder[f"Halve_{i}"] for i in range(4)] == [outer | {"bias": (128,)}, *inner]
    assert [decoder[f"Double_{i}"] for i in range(4)] == [*inner, outer | {"bias": (3,)}]
    assert (encoder["Dense_0"]["kernel"], decoder["Dense_0"]["kernel"]) == ((2048, 48), (48, 2048))
    norms = [half[f"BatchNorm_{i}"]["scale"][0] for half in (encoder, decoder) for i in range(4)]
    assert norms == [128, 128, 128, 48, 2048, 128, 128, 128]


def test_listing_3():
    assert ladder_sizes(weights(fv.nn.LadderVAE(536, 80), (536, 80))) == (
        [(80, 160), (160, 192), *[(192, 192)] * 4],
        [(160, 80), (192, 160), *[(192, 192)] * 4],
        [(25728, 16), (6528, 8), (1728, 4)],
        [(8, 25728), (4, 6528), (2, 1728)],
        [(192, 134), (192, 34), (80, 80)],
    )
