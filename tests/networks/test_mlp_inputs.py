import jax
import numpy as np
import pytest

from tenuto.networks.mlp import MIN_SPLIT_WIDTH, MLP


@pytest.mark.parametrize("width", [MIN_SPLIT_WIDTH - 1, MIN_SPLIT_WIDTH])
@pytest.mark.parametrize("options", [{"norm": True}, {"noisy": True}])
def test_broadcast_state_input_equals_its_concatenated_copies(width, options):
    rng = np.random.default_rng(0)
    network = MLP((width + 2, 8, 1), rng, **options)
    state, action = (
        jax.device_put(rng.standard_normal(shape, np.float32))
        for shape in ((1, 5, width), (3, 5, 2))
    )

    def compute_split_loss(network, action):
        return (network(state, action) ** 2).sum()

    def compute_concatenated_loss(network, action):
        return (network(jax.numpy.concatenate([state.repeat(3, 0), action], -1)) ** 2).sum()

    actual, expected = (
        jax.tree.leaves(jax.jit(jax.value_and_grad(loss, (0, 1)))(network, action))
        for loss in (compute_split_loss, compute_concatenated_loss)
    )
    for actual_leaf, expected_leaf in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_leaf, expected_leaf, rtol=1e-4, atol=1e-5)
