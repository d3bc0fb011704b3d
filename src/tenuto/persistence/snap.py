"""SNAP (Hu, Weng and Ban): while collecting, repeat the last action in novel states."""

import math
from typing import ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from tenuto.learners.base import Features, Learner, Stats
from tenuto.networks import sampling
from tenuto.networks.encoder import Encoder, Trunk
from tenuto.networks.linear import make_parameter
from tenuto.persistence.base import CollectionRule, Visit
from tenuto.persistence.hold import Decision
from tenuto.persistence.novelty.base import Counter
from tenuto.persistence.novelty.codes import CodeCounter, Coder, NullHash, Quantiser, SimHash
from tenuto.persistence.novelty.kmeans import KMeans
from tenuto.persistence.novelty.tables import Sketch, make_exact_table
from tenuto.persistence.repeating import Repeater
from tenuto.settings.schema import Settings


def compute_repeat_probability(count: Array, alpha: float) -> Array:
    """p(s) = α / max(1, √Ñ(s)) (eq. 8)."""
    return alpha / jnp.maximum(1, jnp.sqrt(count.astype(jnp.float32)))


def build_counter(
    settings: Settings, size: int, has_learned_features: bool, steps: int, rng: np.random.Generator
) -> Counter:
    """Build a counter for a run of `steps`. Only learned features are normalised."""
    config = settings.persistence
    batch_size, batches_per_step = settings.learner.batch_size, settings.loop.updates_per_step
    if config.count == "visits":
        batch_size, batches_per_step = 1, 1
    if config.counter == "kmeans":
        return KMeans.create_empty(config.clusters, size, batch_size)
    coder: Coder = {
        "simhash": SimHash(size, config.bits, affine=not has_learned_features, rng=rng),
        "quantised": Quantiser(2 * size),
        "null": NullHash(config.bits),
    }[config.counter]
    max_code_count = batch_size * math.ceil(steps * batches_per_step)
    if config.backend == "exact":
        return CodeCounter(coder, make_exact_table(coder.bits, max_code_count), shadow=None)
    shadow = make_exact_table(coder.bits, max_code_count) if config.shadow else None
    return CodeCounter(coder, Sketch(config.sketch_width), shadow)


class SNAP(CollectionRule):
    """It counts g(s), the critics' features of the state without augmentation."""

    counter: Counter
    frozen: tuple[Encoder, Trunk] | None  # an untrained g, whose codes cannot drift
    alpha: float = eqx.field(static=True)
    counts_visits: bool = eqx.field(static=True)
    size: int = eqx.field(static=True)
    repeat: Repeater = eqx.field(static=True)
    merges_envs: ClassVar[bool] = True

    @classmethod
    def build(
        cls, settings: Settings, learner: Learner, steps: int, rng: np.random.Generator
    ) -> Self:
        config, frozen = settings.persistence, None
        has_learned_features = learner.encoder is not None
        if has_learned_features and config.frozen_encoder:
            frozen = jax.tree.map(make_parameter, (learner.encoder, learner.trunk))
        counter = build_counter(settings, learner.state_size, has_learned_features, steps, rng)
        return cls(
            counter=counter,
            frozen=frozen,
            alpha=config.alpha,
            counts_visits=config.count == "visits",
            size=learner.state_size,
            repeat=Repeater.from_settings(config, learner),
        )

    def override(
        self, decision: Decision, visit: Visit, key: PRNGKeyArray
    ) -> tuple[Self, Decision, Stats]:
        add_key, lookup_key = jax.random.split(sampling.derive_key(key))
        state = self._get_counted_features(visit.observation, visit.features)
        rule = self
        if self.counts_visits and visit.env_axis:
            states, keys = jax.lax.all_gather((state, jax.random.key_data(add_key)), visit.env_axis)
            rule = self._add_states(states, jax.random.wrap_key_data(keys[0]))
        elif self.counts_visits:
            rule = self._add_states(state, add_key)
        stats = rule.counter.look_up(state, lookup_key)
        if "probe_count" in stats:
            stats["probe_probability"] = compute_repeat_probability(
                stats.pop("probe_count"), self.alpha
            )
        probability = compute_repeat_probability(stats["count"], self.alpha)
        decision, repeat_stats = self.repeat(probability, decision, visit, key)
        return rule, decision, stats | repeat_stats

    def see_warmup(self, observations: Array, features: Features, key: PRNGKeyArray) -> Self:
        return (
            self._add_states(self._get_counted_features(observations, features), key)
            if self.counts_visits
            else self
        )

    def see_batch(self, observations: Array, features: Features, key: PRNGKeyArray) -> Self:
        return (
            self
            if self.counts_visits
            else self._add_states(self._get_counted_features(observations, features), key)
        )

    def _get_counted_features(self, observations: Array, features: Features) -> Array:
        if self.frozen is None:
            return features.critic[..., : self.size]
        encoder, trunk = self.frozen
        return trunk(encoder(observations, None))

    def _add_states(self, states: Array, key: PRNGKeyArray) -> Self:
        counter = self.counter.add(states.reshape(-1, states.shape[-1]), key)
        return eqx.tree_at(lambda rule: rule.counter, self, counter)
