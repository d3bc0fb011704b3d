"""SDAR (Nie, Fu and Gao, 2025): a learned act-or-repeat switch for each action dimension.

The selection policy β(b|s, a⁻) samples a mask b. The learner's actor takes the mask and the held
values, and proposes â. The action is â where b is 1 and a⁻ elsewhere. A group of actuators may
share one switch. Under a budget, a Lagrange multiplier penalises each change.
"""

import itertools
import math
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from tenuto.learners.actions import Action
from tenuto.learners.base import Backup, Features, Learner, Scalar, Stats, Value
from tenuto.networks import sampling
from tenuto.networks.functions import bernoulli_entropy, bernoulli_entropy_at, softplus
from tenuto.networks.mlp import MLP
from tenuto.networks.temperature import Temperature
from tenuto.persistence.base import Rule, mean_excluding_first_steps, sample_acting_noise
from tenuto.persistence.budget import Budget, compute_logit_penalty
from tenuto.persistence.hold import Decision, Hold, Mode, merge_actions, sample_act_mask
from tenuto.persistence.switches import Switches
from tenuto.replay.window import Cut, Window
from tenuto.settings.schema import PersistenceSettings, Settings
from tenuto.tasks.groups import get_group_members

XI = -2.0  # ξ marks an acting dimension in a_mix. It is outside [-1, 1], so a_mix also encodes b.
LOCKED_LOGIT = -30.0  # of a switch whose actuators are all within their minimum dwell

Mask = Bool[Array, "*batch switches"]
PerMask = Float[Array, "masks rows"]


class MaskOutcomes(NamedTuple):
    gain: PerMask  # G(b)
    log_pi: PerMask
    changed: Bool[Array, "masks rows act"]


def compute_log_beta(logits: Float[Array, "*#batch switches"], act: Mask) -> Value:
    """log β(b), summed over switches."""
    return (jnp.where(act, logits, 0) - jnp.broadcast_to(softplus(logits), act.shape)).sum(-1)


def compute_enumerated_objective(
    log_b: PerMask, gain: PerMask, alpha: Scalar
) -> Float[Array, "rows"]:
    """Σ_b β(b)·[G(b) − α_β log β(b)], over all masks."""
    return (jnp.exp(log_b) * (gain - alpha * log_b)).sum(0)


def compute_sampled_objective(log_b: PerMask, gain: PerMask, alpha: Scalar) -> Float[Array, "rows"]:
    """Estimate the same gradient by importance sampling, from K masks sampled from β_old."""
    log_old = stop_gradient(log_b)
    score = gain - alpha * log_old
    # The leave-one-out mean is a baseline, without which Q's offset dominates the variance.
    advantage = (score - score.mean(0, keepdims=True)) * len(score) / (len(score) - 1)
    return (advantage * jnp.exp(log_b - log_old)).mean(0)


def compute_a_mix(learner: Learner, last: Action, act: Mask) -> Array:
    return learner.actions.embed(merge_actions(act, last, jnp.full_like(last, XI)))


def propose_masked_action(
    learner: Learner, features: Features, last: Action, act: Mask, noise: Action | None
) -> tuple[Action, Value]:
    """Return the action for the mask `act`, and log π summed over its acting dimensions."""
    fresh, log_pi = learner.propose(features, noise, compute_a_mix(learner, last, act))
    return merge_actions(act, last, fresh), jnp.where(act, log_pi, 0).sum(-1)


class SDAR(Rule):
    selector: MLP
    temperature: Temperature
    settings: PersistenceSettings
    switches: Switches = eqx.field(static=True)
    frozen: bool = eqx.field(static=True)
    budget: Budget | None = None
    recent: int = eqx.field(
        static=True, default=0
    )  # batch rows on which the switch rate is measured

    @classmethod
    def build(cls, settings: Settings, learner: Learner, rng: np.random.Generator) -> Self:
        config = settings.persistence
        members = get_group_members(config.groups, learner.actions.size)
        sizes = (
            learner.feature_size + learner.actions.width,
            *settings.learner.hidden_sizes,
            len(members),
        )
        budget = Budget.build(settings, learner)
        policy_row_count = config.policy_share * settings.learner.batch_size
        return cls(
            selector=MLP(sizes, rng),
            temperature=Temperature(config.selection_temperature),
            settings=config,
            switches=Switches(members),
            frozen=settings.init.freeze,
            budget=budget,
            recent=math.ceil(policy_row_count / 2) if budget else 0,
        )

    @classmethod
    def context_size(cls, action_size: int) -> int:
        return action_size

    def cut(self, n_step: int) -> Cut:
        """A budget constrains the current policy's states, so it needs rows of recent steps."""
        return super().cut(n_step)._replace(recent=self.recent, changes=bool(self.budget))

    def compute_logits(self, learner: Learner, features: Features, last: Action) -> Array:
        """Return the logit of β(b = 1|s, a⁻) for each switch."""
        logits = self.selector(features.actor, learner.actions.embed(last))
        if (is_unlocked := learner.get_unlocked_mask(features)) is None:
            return logits
        return jnp.where(self.switches.max_per_switch(is_unlocked) > 0, logits, LOCKED_LOGIT)

    def decide(
        self, learner: Learner, features: Features, hold: Hold, key: PRNGKeyArray, mode: Mode
    ) -> Decision:
        mask_key, noise_key = sampling.split(key)
        last, switches = jnp.asarray(hold.action), self.switches
        logits = self.compute_logits(learner, features, last)
        if hold.debt is not None and not mode.collecting:
            logits -= switches.max_per_switch(compute_logit_penalty(hold.debt))
        act_probability = jax.nn.sigmoid(logits)
        act, memory = sample_act_mask(
            act_probability,
            hold._replace(memory=switches.max_per_switch(hold.memory)),
            mask_key,
            mode,
        )
        if self.settings.greedy_switches and not mode.collecting:
            act, memory = act_probability > 0.5, None
        act, memory = jax.tree.map(switches.broadcast_to_actuators, (act | hold.first, memory))
        noise = sample_acting_noise(learner, features, noise_key, mode)
        fresh, _ = learner.propose(features, noise, compute_a_mix(learner, last, act))
        return Decision(act, fresh, memory=memory)

    def shorten(self, learner: Learner, window: Window, key: PRNGKeyArray) -> Window:
        """Subtract the penalty of later changes, so that the actor prefers values that last."""
        if window.changes is None:
            return window
        penalties = self._compute_penalty(learner, jnp.asarray(window.changes))
        return window._replace(rewards=window.rewards - penalties.at[:, 0].set(0))

    def _compute_penalty(self, learner: Learner, changed: Array) -> Array:
        assert self.budget
        return learner.reward_unit * self.budget.compute_penalty(changed)

    def backup(self, learner: Learner, window: Window, key: PRNGKeyArray) -> Backup:
        """Q̄(s', a') with b' ~ β and a' ~ π, where the previous action is the window's last."""
        mask_key, noise_key = sampling.split(key)
        features, last = window.end_observation, jnp.asarray(window.end_last_action)
        logits, noise = (
            self.compute_logits(learner, features, last),
            learner.noise(noise_key, features),
        )
        mask = sampling.bernoulli(mask_key, jax.nn.sigmoid(logits))
        action, log_pi = propose_masked_action(
            learner, features, last, self.switches.broadcast_to_actuators(mask), noise
        )
        negative_penalty = -self._compute_penalty(learner, action != last) if self.budget else 0.0
        if not learner.settings.soft_target:
            return Backup(action, negative_penalty)
        entropy_bonus = -learner.alpha * log_pi - self._get_alpha(learner) * compute_log_beta(
            logits, mask
        )
        return Backup(action, entropy_bonus + negative_penalty)

    def _evaluate_masks(
        self,
        learner: Learner,
        window: Window,
        noise: Action,
        masks: Bool[Array, "masks rows switches"],
    ) -> MaskOutcomes:
        # All masks share the noise, so that they differ by the mask alone.
        last, noise = jax.tree.map(
            lambda x: jnp.broadcast_to(x, (len(masks), *x.shape)), (window.last_action, noise)
        )
        features = jax.tree.map(lambda x: x[None], window.observation)
        act = self.switches.broadcast_to_actuators(masks)
        action, log_pi = propose_masked_action(learner, features, last, act, noise)
        context = compute_a_mix(learner, last, act)
        gain = learner.compute_actor_objective(features, action, log_pi, act, context)
        return MaskOutcomes(gain, log_pi, changed=action != last)

    def policy_loss(
        self, learner: Learner, window: Window, key: PRNGKeyArray
    ) -> tuple[Scalar, Stats]:
        """−J = −E_b[G(b) − α_β log β(b)], with G(b) = Q(s, a(b)) − α_π ℓ_π(b)."""
        if self.frozen:
            self = stop_gradient(self)
        mask_key, noise_key = sampling.split(key)
        row_count = math.ceil(self.settings.policy_share * len(window.first))
        window = window.head(row_count)
        features, last = window.observation, jnp.asarray(window.last_action)
        first = jnp.asarray(window.first)
        logits = self.compute_logits(learner, features, last)
        switch_count = logits.shape[-1]
        act_probability = stop_gradient(jax.nn.sigmoid(logits))
        noise = learner.noise(noise_key, features)

        if switch_count <= self.settings.enumerate_up_to:
            all_masks = np.array(list(itertools.product((False, True), repeat=switch_count)))
            masks = jnp.broadcast_to(all_masks[:, None], (len(all_masks), row_count, switch_count))
            # The first mask repeats everything: it needs no actor and no backward pass.
            outcomes = self._evaluate_masks(learner, window, noise, masks[1:])
            gain = jnp.concatenate([learner.q(features, last)[None], outcomes.gain])
            log_pi, changed = (
                jnp.concatenate([jnp.zeros_like(x[:1]), x])
                for x in (outcomes.log_pi, outcomes.changed)
            )
            log_b, objective = compute_log_beta(logits, masks), compute_enumerated_objective
            first_step_weight = masks.all(-1).astype(jnp.float32)
            weight = jnp.where(first[None], first_step_weight, stop_gradient(jnp.exp(log_b)))
        else:
            shape = (self.settings.mask_samples, row_count, switch_count)
            masks = (
                sampling.bernoulli(mask_key, jnp.broadcast_to(act_probability, shape))
                | first[None, :, None]
            )
            gain, log_pi, changed = self._evaluate_masks(learner, window, noise, masks)
            log_b, objective = compute_log_beta(logits, masks), compute_sampled_objective
            weight = jnp.full_like(gain, 1 / len(masks))

        def compute_expectation(x: PerMask) -> Scalar:
            return (weight * x).sum(0).mean()

        alpha, budget = self._get_alpha(learner), self.budget
        actor_loss = -compute_expectation(gain)
        if budget:
            gain -= self._compute_penalty(learner, changed)
        selection_objective = objective(log_b, stop_gradient(gain), alpha)
        selection_loss = -mean_excluding_first_steps(selection_objective, first)

        entropy, is_unlocked = -compute_expectation(log_pi), learner.get_unlocked_mask(features)
        acting = (
            self.switches.broadcast_to_actuators(masks)
            if self.settings.entropy_per_acting_dimension
            else True
        )
        acting = jnp.broadcast_to(
            acting if is_unlocked is None else acting & is_unlocked[None], changed.shape
        )
        dimension_count = compute_expectation(acting.sum(-1, dtype=jnp.float32))
        switch_entropy = bernoulli_entropy(logits).sum(-1)
        max_entropy = jnp.where(logits == LOCKED_LOGIT, 0, self._get_max_entropy()[None]).sum(-1)
        excess_entropy = switch_entropy - self.settings.selection_entropy * max_entropy
        loss = (
            (actor_loss + selection_loss) / learner.reward_unit
            + learner.temperature_loss(entropy, dimension_count)
            + self.temperature.loss(mean_excluding_first_steps(excess_entropy, first))
        )
        stats = {
            "actor_loss": actor_loss,
            "entropy": entropy,
            "temperature": learner.alpha,
            "act_probability": mean_excluding_first_steps(act_probability.mean(-1), first),
            "selection_entropy": mean_excluding_first_steps(switch_entropy, first),
            "selection_temperature": alpha,
        }
        if budget:
            change_probability = jnp.where(changed, weight[..., None], 0).sum(0)
            loss += budget.loss(
                expected_rates=self._compute_recent_rates(change_probability, first),
                observed_rates=self._compute_recent_rates(
                    jnp.asarray(window.action != last), first
                ),
            )
            stats["switch_price"] = learner.reward_unit * budget.get_multipliers().mean()
        return loss, stats

    def _compute_recent_rates(self, changes: Array, first: Array) -> Float[Array, "act"]:
        """Return each actuator's mean of `changes` over the batch's recent rows."""
        compute_rates = jax.vmap(mean_excluding_first_steps, in_axes=(1, None))
        return compute_rates(changes[: self.recent].astype(jnp.float32), first[: self.recent])

    def _get_max_entropy(self) -> Array:
        """Return each switch's entropy at probability 0.5, or at its budget if that is lower."""
        rates = -self.switches.max_per_switch(-self.budget.rates) if self.budget else jnp.ones(1)
        return bernoulli_entropy_at(jnp.minimum(rates, 0.5))

    def _get_alpha(self, learner: Learner) -> Scalar:
        return learner.reward_unit * self.temperature()
