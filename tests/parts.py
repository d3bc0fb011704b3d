"""Learners, rules and batches for testing the losses in isolation."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from tenuto.agent.layout import Policy, PolicyLayout
from tenuto.agent.update import init_optimizer_state, update_critics, update_policy
from tenuto.learners.actions import Actions
from tenuto.learners.base import Features
from tenuto.learners.sac import SAC
from tenuto.persistence.base import Rule
from tenuto.persistence.hold import Decision, Hold
from tenuto.replay.window import Window
from tenuto.settings.read import to_settings
from tenuto.tasks.actions import ActionBox, ActionChoice
from tenuto.tasks.spaces import Image, Member, Spaces

OBSERVATION_SIZE, KEY = 3, jax.random.key(0)


def spaces(shape, actions, choices=0):
    """The observation is a vector of size `shape`, or an image if `shape` is a tuple."""
    image = Image(layout="hwc") if isinstance(shape, tuple) else None
    member = Member(path=(), shape=shape if image else (shape,), image=image)
    box = ActionBox(shape=(actions,), dtype="float32", low=(-1,) * actions, high=(1,) * actions)
    return Spaces(
        observation=(member,), action=ActionChoice(start=0, choices=choices) if choices else box
    )


def make_features(state):
    return Features(state, state, state)


def build_modules(rule, actions, learner=SAC, shape=OBSERVATION_SIZE, choices=0, **values):
    """Return a small learner and its rule. `values` are settings, named group__field."""
    overrides = {name.replace("__", "."): value for name, value in values.items()}
    settings, rng = to_settings({"learner.hidden_sizes": [8]} | overrides), np.random.default_rng(0)
    task_spaces, action_space = spaces(shape, actions, choices), Actions(actions, choices)
    action_space = rule.learner_actions(settings, action_space)
    learner = learner(settings, task_spaces, action_space, rule.context_size(actions), rng)
    return learner, rule.build(settings, learner, rng)


def with_constant_output(network, outputs):
    """Return `network` changed to output `outputs` for any input."""
    layer = network.layers[-1]
    fixed = jnp.zeros_like(layer.weight), jnp.array(outputs, jnp.float32).ravel()
    return eqx.tree_at(lambda n: (n.layers[-1].weight, n.layers[-1].bias), network, fixed)


def with_logits(rule, logits):
    """Return the SDAR `rule` with the same switch `logits` in every state."""
    return eqx.tree_at(lambda r: r.selector, rule, with_constant_output(rule.selector, logits))


def with_values(learner, online, target=None):
    """Return the DQN `learner` with the same Q-values in every state."""
    critic, target = (
        (with_constant_output(learner.critic[0], values),) for values in (online, target or online)
    )
    return learner.replace(critic=critic, target=target)


def compute_end_value(learner, rule, window, key=KEY):
    return learner.value(window.end_observation, rule.backup(learner, window, key))


@jax.jit
def compute_gradients(learner, rule, window, key=KEY):
    """Return the policy loss's ((learner gradients, rule gradients), statistics)."""
    loss = jax.grad(lambda parts: parts[1].policy_loss(parts[0], window, key), has_aux=True)
    return loss((learner, rule))


def _run_update(update, policy, window):
    layout = PolicyLayout.from_policy(policy)
    state = layout.split(policy)
    update = jax.jit(update, static_argnums=0)
    state, _, *outputs = update(layout, state, init_optimizer_state(state), window, KEY)
    return layout.combine(state), *outputs


def run_critic_step(policy: Policy, window):
    """Return the updated policy, the encoded window and the statistics."""
    return _run_update(update_critics, policy, window)


def run_policy_step(policy: Policy, encoded_window):
    """Return the updated policy."""
    return _run_update(update_policy, policy, encoded_window)[0]


def sample_decisions(learner, rule, mode, last=None, count=2000):
    """Return `count` decisions in one state, each with a different key."""
    hold = Hold.create_zeros(learner.actions.size if last is None else len(last))
    if last is not None:
        hold = hold._replace(action=np.float32(last), first=np.array(False))
    state = make_features(jnp.zeros(OBSERVATION_SIZE))
    keys = jax.random.split(KEY, count)
    results = jax.lax.map(lambda key: rule.decide(learner, state, hold, key, mode), keys)
    return jax.tree.map(np.array, results)


def make_window(actions, rows=16, first=False):
    rng = np.random.default_rng(1)

    def sample_uniform(width):
        return rng.uniform(-1, 1, (rows, width)).astype(np.float32)

    window = Window(
        observation=make_features(sample_uniform(OBSERVATION_SIZE)),
        last_action=sample_uniform(actions),
        first=np.broadcast_to(first, rows),
        action=sample_uniform(actions),
        rewards=sample_uniform(1),
        length=np.ones(rows, np.int32),
        end_observation=make_features(sample_uniform(OBSERVATION_SIZE)),
        end_last_action=sample_uniform(actions),
        terminated=np.zeros(rows, bool),
    )
    return jax.device_put(window)


def assert_close(actual, expected, atol=1e-5):
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, atol=atol, rtol=1e-4)


class Obedient(Rule):
    """Proposes its observation as the action, so that a test can request any action."""

    learners = ("sac", "dqn", "categorical")

    def decide(self, learner, features, hold, key, mode):
        return Decision(True, features.critic[: learner.env_actions.size])
