import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from parts import KEY

import tenuto
from tenuto.networks import encoder
from tenuto.networks.convolution import apply_cpu_layer, apply_native_layer
from tenuto.networks.encoder import Encoder, Trunk, compute_moments
from tenuto.networks.linear import NoisyLinear, resample_noise, zero_noise
from tenuto.networks.patches import extract_shifted_patches
from tenuto.settings.schema import EncoderSettings


def assert_close(actual, expected):
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, atol=2e-5 * np.abs(b).max())


def sample_pixels(*shape):
    return jnp.asarray(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))


def test_all_81_shifts_are_crops_of_the_padded_image():
    image = sample_pixels(1, 12, 10, 9)
    corners = np.array(list(itertools.product(range(9), repeat=2)), np.int32)
    shifted = jax.jit(extract_shifted_patches)(jnp.repeat(image, 81, 0), corners - 4)
    padded = np.pad(image[0], ((4, 4), (4, 4), (0, 0)), "edge")
    np.testing.assert_array_equal(shifted, [padded[y : y + 12, x : x + 10] for y, x in corners])
    np.testing.assert_array_equal(shifted[4 * 9 + 4], image[0])


def test_training_samples_every_shift_and_acting_none():
    settings = EncoderSettings(channels=[2], kernels=[3], strides=[2])
    network = Encoder(settings, (3, 12, 12, 3), np.random.default_rng(0))
    encode = jax.jit(lambda key: network(jnp.repeat(sample_pixels(1, 3, 12, 12, 3), 1000, 0), key))
    shifted, unshifted = (np.unique(np.array(encode(key)), axis=0) for key in (KEY, None))
    assert (len(shifted), len(unshifted)) == (81, 1)
    assert np.isclose(shifted, unshifted, atol=1e-6).all(1).sum() == 1


@pytest.mark.parametrize(
    ("height", "width", "kernel", "stride"),
    [*((h, 7, 3, 1) for h in (3, 6, 7, 8, 9)), (9, 8, 3, 2), (8, 9, 4, 4), (5, 6, 2, 1)],
)
def test_the_cpu_layer_has_the_values_and_gradients_of_autodiff(height, width, kernel, stride):
    rng = np.random.default_rng(0)
    inputs = [
        rng.standard_normal(shape, np.float32)
        for shape in ((2, height, width, 3), (kernel, kernel, 3, 5), 5)
    ]

    def value_and_gradients(layer):
        y, vjp = jax.vjp(lambda *inputs: layer(*inputs, stride), *map(jnp.asarray, inputs))
        return y, vjp(jnp.cos(jnp.arange(y.size, dtype=jnp.float32)).reshape(y.shape))

    assert_close(
        *(
            jax.jit(value_and_gradients, static_argnums=0)(f)
            for f in (apply_cpu_layer, apply_native_layer)
        )
    )


def test_the_cpu_path_in_chunks_equals_the_accelerators_path(monkeypatch):
    network = Encoder(EncoderSettings(channels=[4] * 4), (3, 24, 22, 3), np.random.default_rng(0))
    stacks = sample_pixels(2, 3, 3, 24, 22, 3)
    monkeypatch.setattr(encoder, "CHUNK_BYTES", 40_000)

    def run_and_trace():
        gradient = jax.value_and_grad(lambda network: jnp.sin(network(stacks, KEY)).sum())
        return jax.jit(gradient)(network), str(jax.make_jaxpr(gradient)(network))

    cpu, cpu_program = run_and_trace()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    native, native_program = run_and_trace()
    assert_close(cpu, native)
    assert "scan" in cpu_program
    assert "scan" not in native_program
    assert "dot_general" not in native_program


@pytest.mark.parametrize("gain", [0, 4])
def test_the_first_layer_reads_pixels_scaled_once(gain):
    settings = EncoderSettings(channels=[8], kernels=[2], strides=[1], contrast=gain)
    network, stack = (
        Encoder(settings, (3, 2, 2, 3), np.random.default_rng(0)),
        sample_pixels(3, 2, 2, 3),
    )
    a, b, c = np.array(stack) / 255 - 0.5
    layer_input = np.concatenate(
        [gain * (b - a), gain * (c - b), gain * c] if gain else [a, b, c], -1
    )
    expected = np.maximum(0, np.tensordot(layer_input, np.array(network.weights[0]), 3))
    assert_close(network(stack, None), expected)


def test_moments_match_known_values():
    maps = np.zeros((1, 3, 5, 2), np.float32)
    maps[0, 0, 4, 0], maps[0, 0, 2, 0] = 2.9, 1  # at the top: on the right, and in the middle
    mass, y, x = (np.array(part[0]) for part in compute_moments(jnp.asarray(maps)))
    assert_close(
        [mass, y, x], [np.array([first, 0]) for first in (3.9 / 4, -2 * 3.9 / 4, 2 * 2.9 / 4)]
    )


def test_trunk_matches_its_formula():
    trunk = Trunk(5, 3, np.random.default_rng(0))
    weight, x = np.array(trunk.linear.weight), np.float32([1, -2, 3, 0, 1]) / 300
    np.testing.assert_allclose(weight.T @ weight, np.eye(3), atol=1e-6)
    h = x @ weight
    assert_close(trunk(jnp.asarray(x)), np.tanh((h - h.mean()) / np.sqrt(h.var() + 1e-5)))


@pytest.mark.parametrize(
    ("settings", "message"), [({"kernels": [3]}, "one number per layer"), ({}, "8×8 are too small")]
)
def test_invalid_encoder_settings_are_rejected(settings, message):
    with pytest.raises(tenuto.UsageError, match=message):
        Encoder(EncoderSettings(**settings), (3, 8, 8, 3), np.random.default_rng(0))


def test_noisy_layer_matches_its_formula():
    layer, x = NoisyLinear(4, 9, np.random.default_rng(0)), jnp.ones((1, 4))
    weight, bias, xi = np.array(layer.weight), np.array(layer.bias), np.array(layer.noise)
    f_in, f_out = np.split(np.sign(xi) * np.sqrt(np.abs(xi)), [4])
    noisy = (weight + 0.1 / 2 * np.outer(f_in, f_out)).sum(0) + bias + 0.1 / 3 * f_out
    assert_close(layer(x)[0], noisy)
    assert_close(zero_noise(layer)(x)[0], weight.sum(0) + bias)
    first, second = resample_noise((layer, layer), KEY)
    assert len({np.array(each.noise).tobytes() for each in (layer, first, second)}) == 3
