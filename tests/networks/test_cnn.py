import jax
import numpy as np
import pytest
import scipy.signal

import jaxac
from jaxac.envs.spaces import Box
from jaxac.networks.cnn import CNN, image_shapes


@pytest.mark.parametrize("shape", [(5, 4, 2), (3, 6)])
def test_is_a_cross_correlation_and_a_relu(shape):
    images = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    cnn = CNN(Box(shape, np.float32))
    params = cnn.init(jax.random.key(0), images[0].ravel())["params"]
    layer = params["Convolution_0"]
    layer["bias"] += np.linspace(-1, 1, 16)
    filters = np.reshape(layer["kernel"], (3, 3, -1, 16))
    for image, found in zip(
        images, cnn.apply({"params": params}, images.reshape(2, -1)), strict=True
    ):
        maps = [
            scipy.signal.correlate(np.atleast_3d(image), filters[..., i], "valid")
            for i in range(16)
        ]
        expected = np.maximum(np.concatenate(maps, -1) + layer["bias"], 0)
        np.testing.assert_allclose(found, expected.ravel(), atol=1e-5)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_ppo_learns_catch_from_its_image(precision):
    agent = jaxac.ppo(
        "Catch-bsuite",
        tuned=False,
        network="cnn",
        precision=precision,
        hidden=(32,),
        total_steps=40_000,
        learning_rate=3e-3,
    )
    state, metrics = jaxac.train(agent, jax.random.key(0))
    assert metrics["episode_return"][-1] > 0.9
    assert {leaf.dtype for leaf in jax.tree.leaves(state.params)} == {np.dtype("float32")}


def test_features_after_the_image_pass_by_the_convolution():
    cnn, features = CNN(Box((3, 3), np.float32)), np.arange(11.0)
    outputs, _ = cnn.init_with_output(jax.random.key(0), features)
    assert outputs[16:].tolist() == [9, 10]


def test_observations_that_are_no_image_are_refused():
    with pytest.raises(ValueError, match=r"at least 3 × 3.*\(4,\)"):
        jaxac.ppo("CartPole-v1", network="cnn")


def test_a_large_image_is_halved_by_strided_convolutions():
    cnn = CNN(Box((40, 36, 2), np.float32))
    image = np.random.default_rng(0).normal(size=(1, 40, 36, 2)).astype(np.float32)
    found, variables = jax.jit(cnn.init_with_output)(jax.random.key(0), image.ravel())
    for layer in variables["params"].values():
        filters = layer["kernel"].reshape(3, 3, image.shape[-1], -1)
        axes = "NHWC", "HWIO", "NHWC"
        image = jax.lax.conv_general_dilated(image, filters, (2, 2), "VALID", None, None, axes)
        image = np.maximum(image, 0)
    assert image.shape == (1, 9, 8, 32)
    np.testing.assert_allclose(found, image.ravel(), atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 16, 17), (2, 16, 17, 3)])
def test_colours_or_frames_that_come_first_are_channels(shape):
    stack = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    image = np.moveaxis(stack, 0, 2).reshape(16, 17, -1)
    assert image_shapes(Box(shape, np.float32)) == [image.shape]
    found, expected = (
        jax.jit(CNN(Box(x.shape, x.dtype)).init_with_output)(jax.random.key(0), x.ravel())[0]
        for x in (stack, image)
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("env", "network"), [("Asterix-MinAtar", "cnn"), ("Catch-bsuite", "mlp"), ("Acrobot-v1", "mlp")]
)
def test_the_default_network_fits_the_observation(env, network):
    assert jaxac.a2c(env, tuned=False).network == network
