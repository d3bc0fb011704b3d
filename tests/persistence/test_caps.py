import jax
import jax.numpy as jnp
import numpy as np
from parts import KEY, assert_close, build_modules, compute_gradients, make_window

from tenuto.learners.sac import SAC
from tenuto.persistence.caps import CAPS
from tenuto.replay.window import Later


class IdentityActor(SAC):
    """Its policy's mode equals the state."""

    def propose(self, features, noise, *context):
        return features.actor, jnp.zeros_like(features.actor)


def with_shifted_next_state(window, offset):
    later = jax.tree.map(lambda x: (x + jnp.array([offset]))[:, None], window.observation)
    return window._replace(later=Later(later, window.first[:, None]))


def test_the_penalties_are_euclidean_distances():
    window = with_shifted_next_state(make_window(3, rows=4000), [3.0, 0, 4])
    learner, rule = build_modules(CAPS, 3, IdentityActor, persistence__spatial_weight=2)
    loss, stats = rule.policy_loss(learner, window, KEY)
    spatial = 0.05 * np.sqrt(8 / np.pi)  # the mean length of Gaussian noise in three dimensions
    penalty = loss - learner.actor_loss(window.observation, KEY)[0]
    assert_close((stats["temporal_change"], penalty), (5, 0.1 * 5 + 2 * spatial), atol=0.004)


def test_gradient_is_finite_at_zero_distance():
    learner, rule = build_modules(CAPS, 2, persistence__spatial_noise=0)
    all_gradients, _ = compute_gradients(
        learner, rule, with_shifted_next_state(make_window(2), [0.0, 0, 0])
    )
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(all_gradients))
