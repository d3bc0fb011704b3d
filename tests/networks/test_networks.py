import jax
import jax.numpy as jnp
import numpy as np

from tenuto.networks.functions import softplus
from tenuto.networks.normalization import Background, ObservationNormalizer


def test_softplus_and_its_gradient_match_the_definition():
    x = jnp.array([-200.0, -9.0, -0.5, 0.0, 0.5, 9.0, 200.0])
    np.testing.assert_allclose(softplus(x), np.logaddexp(0, np.float64(x)), atol=2e-7, rtol=1e-6)
    np.testing.assert_allclose(jax.vmap(jax.grad(softplus))(x), jax.nn.sigmoid(x), atol=2e-7)


def test_normalizer_keeps_binary_inputs_zeroes_constant_ones_and_compresses_outliers():
    observations = np.float32([[1, 0, 7], [5, 0, 7], [1, 0, 7], [5, 1, 7]])
    normalize = ObservationNormalizer.fit(observations)
    np.testing.assert_allclose(normalize(jnp.array([7.0, 1.0, 8.0])), [2, 1, 0])
    np.testing.assert_allclose(normalize(jnp.array([3 + 2 * 20.0, 0, 7])), [10, 0, 0], rtol=1e-6)


def test_the_background_is_the_median_and_differences_do_not_wrap():
    background = Background.fit(np.uint8([[10, 0, 250], [10, 0, 250], [200, 0, 0]]))
    assert background(jnp.array([[10, 255, 0], [13, 0, 240]], jnp.uint8)).tolist() == [
        [128, 255, 0],
        [131, 128, 118],
    ]
