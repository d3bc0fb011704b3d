"""The return of uniform random actions, which is the zero point of normalized scores."""

from statistics import fmean

import numpy as np

from tenuto.errors import UsageError
from tenuto.seeds import Stream, get_episode_seed, make_generator
from tenuto.tasks.env import Env, EnvError

MIN_EPISODES, MAX_EPISODES = 3, 100


def measure_random_return(env: Env, target_steps: int, max_episode_steps: int) -> float:
    """Return the mean return of complete episodes that total about `target_steps` steps.

    `max_episode_steps` applies only if the env has no time limit.
    """
    rng, category_counts = make_generator(0, Stream.RANDOM_POLICY), env.spaces.counts
    action_size = env.spaces.action_size
    returns: list[float] = []
    step_count = 0
    try:
        while len(returns) < (MAX_EPISODES if step_count < target_steps else MIN_EPISODES):
            env.reset(get_episode_seed(0, Stream.RANDOM_POLICY, len(returns)))
            returns.append(0)
            for _ in range(env.time_limit or max_episode_steps):
                action = (
                    rng.integers(category_counts)
                    if category_counts
                    else rng.uniform(-1, 1, action_size)
                )
                result = env.step(action.astype(np.float32), observe=False)
                returns[-1] += result.reward
                step_count += 1
                if result.terminated or result.truncated:
                    break
    except EnvError as error:
        raise UsageError(f"The env failed under random actions: {error}. Fix the env.") from error
    return fmean(returns)
