"""Independent random streams from one seed."""

from enum import IntEnum
from typing import Any

import numpy as np


class Stream(IntEnum):
    """The consumers of randomness. Stored runs depend on these numbers."""

    ENV = 0
    NETWORKS = 1
    ACTING = 2
    UPDATES = 3
    COLLECTION_RULE = 5
    TRAINING_EVALUATION = 6
    LATER_EVALUATION = 7
    CONTROLLER = 8
    WARMUP_COUNTS = 9
    COVERAGE = 10
    EPISODE_END = 11
    RANDOM_POLICY = 12


def _make_seed_sequence(seed: int, stream: Stream, index: int) -> np.random.SeedSequence:
    # Hashed, because with `seed + i` one run's second stream is the next run's first.
    return np.random.SeedSequence(seed, spawn_key=(stream, index))


def make_generator(seed: int, stream: Stream, index: int = 0) -> np.random.Generator:
    return np.random.default_rng(_make_seed_sequence(seed, stream, index))


def get_episode_seed(seed: int, stream: Stream, episode: int) -> int:
    """Return a seed that fits an int32, as some simulators require."""
    return int(_make_seed_sequence(seed, stream, episode).generate_state(1)[0] >> 1)


def get_jax_env_seed_base(seed: int) -> np.uint32:
    return np.uint32(get_episode_seed(seed, Stream.ENV, 0))


def get_jax_env_seed(base: Any, episode: Any) -> Any:
    """`get_episode_seed` for a JAX env, in a form that can be traced. JAX hashes it again."""
    return (base + episode) & np.uint32(2**31 - 1)


def make_key_data(seed: int, stream: Stream, index: int = 0) -> np.ndarray:
    """Return the two uint32 words of a JAX key."""
    return _make_seed_sequence(seed, stream, index).generate_state(2)
