"""The worker for SBX, Stable-Baselines3 and rejax. It runs in the peers' virtual environment."""

import importlib
import time
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.protocol import (
    EVAL_EPISODES,
    RATE_WARMUP_STEPS,
    UNLIMITED_STEPS,
    JobFinished,
    RaceTimer,
    ThroughputTimer,
    measure_microseconds,
    run_worker,
)

# The tuned values of DLR-RM/rl-baselines3-zoo, hyperparams/sac.yml. The zoo lowers LunarLander's
# learning rate linearly over 500,000 steps; the race ends too soon for that to matter.
ZOO_SETTINGS: dict[str, dict[str, Any]] = {
    "MountainCarContinuous-v0": {
        "learning_rate": 3e-4,
        "buffer_size": 50_000,
        "batch_size": 512,
        "ent_coef": 0.1,
        "train_freq": 32,
        "gradient_steps": 32,
        "gamma": 0.9999,
        "tau": 0.01,
        "learning_starts": 0,
        "use_sde": True,
        "policy_kwargs": {"log_std_init": -3.67, "net_arch": [64, 64]},
    },
    "Pendulum-v1": {"learning_rate": 1e-3},
    "HalfCheetah-v5": {"learning_starts": 10_000},
    "BipedalWalker-v3": {
        "learning_rate": 7.3e-4,
        "buffer_size": 300_000,
        "batch_size": 256,
        "gamma": 0.98,
        "tau": 0.02,
        "train_freq": 64,
        "gradient_steps": 64,
        "learning_starts": 10_000,
        "use_sde": True,
        "policy_kwargs": {"log_std_init": -3, "net_arch": [400, 300]},
    },
    "LunarLanderContinuous-v3": {
        "learning_rate": 7.3e-4,
        "batch_size": 256,
        "tau": 0.01,
        "learning_starts": 10_000,
        "policy_kwargs": {"net_arch": [400, 300]},
    },
}


def make_model(job: dict, **settings: Any) -> Any:
    library = importlib.import_module({"sbx": "sbx", "sb3": "stable_baselines3"}[job["library"]])
    importlib.import_module("torch").set_num_threads(1)
    return getattr(library, job.get("algorithm", "SAC"))(
        "MlpPolicy", job["task"], seed=job["seed"], **settings
    )


def train_model(model: Any, on_step: Any) -> None:
    model.learn(UNLIMITED_STEPS, callback=lambda *_: on_step(model.num_timesteps) or True)


def measure_rate(job: dict) -> None:
    # The last ε, so that most actions come from the network.
    final_epsilon = {"exploration_initial_eps": 0.1, "exploration_final_eps": 0.1}
    model = make_model(
        job,
        **(final_epsilon if job.get("algorithm") == "DQN" else {}),
        batch_size=job["batch"],
        learning_starts=RATE_WARMUP_STEPS,
        train_freq=job["block"],
        gradient_steps=job["block"],
        policy_kwargs={"net_arch": [job["width"]] * 2},
    )
    train_model(model, ThroughputTimer(job).tick)


def measure_rejax_rate(job: dict) -> dict:
    """Time rejax's compiled SAC on gymnax's version of the task, from a state past its warm-up."""
    jax, rejax = map(importlib.import_module, ("jax", "rejax"))
    algorithm = rejax.SAC.create(
        env=job["task"],
        hidden_layer_sizes=[job["width"]] * 2,
        batch_size=job["batch"],
        fill_buffer=RATE_WARMUP_STEPS,
        total_timesteps=job["steps"],
        eval_freq=job["steps"],
    ).replace(eval_callback=lambda *_: ())
    train = jax.jit(lambda state: algorithm.train(train_state=state)[0])
    state = jax.block_until_ready(
        train(train(algorithm.init_state(jax.random.PRNGKey(job["seed"]))))
    )
    start = time.perf_counter()
    jax.block_until_ready(train(state))
    return {"steps_per_s": round(job["steps"] / (time.perf_counter() - start))}


def convert_tenuto_settings(job: dict) -> dict[str, Any]:
    """Return the peer's equivalents of the Tenuto settings in `job`, where they exist."""
    learner, loop = job["ours"]["learner"], job["ours"]["loop"]
    action_size = gym.make(job["task"]).action_space.shape[0]
    settings = {
        **{name: learner[name] for name in ("batch_size", "gamma", "tau")},
        "learning_rate": learner["actor_lr"],
        "n_steps": learner["n_step"],
        "ent_coef": f"auto_{learner['initial_temperature']}",
        "target_entropy": learner["target_entropy"] * action_size,
        "learning_starts": loop["warmup_steps"],
        "train_freq": loop["updates_per_call"],
        "gradient_steps": round(loop["updates_per_call"] * loop["updates_per_step"]),
        "policy_kwargs": {"net_arch": learner["hidden_sizes"]},
    }
    if job["library"] == "sbx":
        settings["policy_kwargs"]["layer_norm"] = learner["critic_norm"]
        settings |= {
            "policy_delay": learner["actor_every"],
            "qf_learning_rate": learner["critic_lr"],
        }
    return settings


def measure_controller(job: dict) -> dict:
    model = make_model(job, policy_kwargs={"net_arch": [job["width"]] * 2})
    observation = gym.make(job["task"]).reset(seed=0)[0]
    return {"library": measure_microseconds(lambda: model.predict(observation, deterministic=True))}


def make_race_model(job: dict) -> Any:
    return make_model(
        job, **(convert_tenuto_settings(job) if "ours" in job else ZOO_SETTINGS[job["task"]])
    )


def warm_cache(job: dict) -> dict:
    """Fill the compilation cache."""
    model = make_race_model(job)
    model.learn(model.learning_starts + 200)
    return {}


def evaluate_model(model: Any, env: gym.Env) -> float:
    def run_episode(seed: int) -> float:
        observation, episode_return, done = env.reset(seed=seed)[0], 0.0, False
        while not done:
            action, _ = model.predict(observation, deterministic=True)
            observation, reward, terminated, truncated, _ = env.step(action)
            episode_return, done = episode_return + float(reward), terminated or truncated
        return episode_return

    return float(np.mean([run_episode(1000 + episode) for episode in range(EVAL_EPISODES)]))


def run_race(job: dict) -> None:
    timer, model, env = RaceTimer(job), make_race_model(job), gym.make(job["task"])

    def on_step(step: int) -> None:
        if step % job["every"] == 0:
            start = time.time()
            mean_return = evaluate_model(model, env)
            timer.evaluating_s += time.time() - start
            timer.record_evaluation(step, mean_return)

    train_model(model, on_step)


def record_curve(job: dict) -> None:
    """Record the mean return at each of Tenuto's evaluation steps."""
    model, env, returns = make_race_model(job), gym.make(job["task"]), {}

    def on_step(step: int) -> None:
        if step % job["ours"]["eval"]["every"] == 0:
            returns[step] = evaluate_model(model, env)
        if step == job["steps"]:
            raise JobFinished(returns)

    train_model(model, on_step)


if __name__ == "__main__":
    run_worker(
        {
            "rate": measure_rate,
            "rejax_rate": measure_rejax_rate,
            "prime": warm_cache,
            "race": run_race,
            "curve": record_curve,
            "controller": measure_controller,
        }
    )
