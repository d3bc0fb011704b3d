"""The published settings: SDAR's for SAC, TempoRL's for DQN, and SNAP's and DrQ-v2's for images."""

import math

from tenuto.presets.context import PresetContext
from tenuto.settings.read import Overrides
from tenuto.tasks.catalog import GRID_TASKS

# DrQ-v2's easy tasks, whose noise decays over 100,000 decisions instead of 500,000.
_EASY_TASKS = (
    "dmc:cartpole-balance dmc:cartpole-balance_sparse dmc:cartpole-swingup dmc:ball_in_cup-catch "
    "dmc:finger-spin dmc:hopper-stand dmc:pendulum-swingup dmc:walker-stand dmc:walker-walk"
)
_SIMPLE_CONTROL_TASKS = ("Pendulum", "MountainCar", "LunarLander", "BipedalWalker")
# TempoRL's values for Atari.
_DQN_OVERRIDES: Overrides = {
    "learner.critic_lr": 1e-4,
    "learner.actor_lr": 1e-4,
    "learner.batch_size": 32,
    "replay.capacity": 50_000,
}


def get_paper_overrides(context: PresetContext, matched: bool = False) -> Overrides:
    method, spaces = context.method, context.spaces
    values: Overrides = {}
    if spaces.choices:
        values |= _DQN_OVERRIDES | {
            "persistence.longest_hold": 7 if context.task in GRID_TASKS else 10
        }
    elif spaces.image or context.is_drqv2:
        values |= _get_drqv2_overrides(context, matched)
    if method.uses_rule("snap") and "loop.warmup_actions" not in values:
        # SNAP's table is empty before the first update, so each step repeats with probability α.
        values["loop.warmup_redraw"] = 1 - context.overrides.get("persistence.alpha", 1.0)
    if method.uses_rule("snap") and spaces.image:
        values |= {"persistence.bits": 128, "persistence.backend": "sketch"}
    elif not spaces.image and (method.uses_rule("snap") or method.uses_rule("caps")):
        values["learner.scale_observations"] = True
    if context.overrides["learner.kind"] == "crossq":
        values |= {"learner.actor_lr": 1e-3, "learner.actor_every": 3}
    if method.uses_rule("figar"):
        values["learner.n_step"] = 1  # one transition per hold
    if method.uses_rule("taac"):
        values |= _get_taac_overrides(context.task)
    if method.uses_rule("n-rep") and context.task.startswith("HalfCheetah"):
        values["persistence.repeat"] = 2
    if method.uses_rule("sdar"):
        values["learner.soft_target"] = False
        if not method.uses_rule("snap"):
            values |= {"loop.warmup_actions": "random", "loop.warmup_redraw": 0.5}
    return values


def _get_taac_overrides(task: str) -> Overrides:
    is_simple_control = task.startswith(_SIMPLE_CONTROL_TASKS)
    return {
        "learner.n_step": 5 if task.startswith("BipedalWalker") else 3,
        "learner.soft_target": False,
        "learner.target_entropy": -1.61 if is_simple_control else -1.0,
        "persistence.favour_acting": not is_simple_control,
    }


def get_paper_matched_overrides(context: PresetContext) -> Overrides:
    """At any frame skip, use the horizon and schedules, in env steps, of a frame skip of 2."""
    return get_paper_overrides(context, matched=True)


def _get_drqv2_overrides(context: PresetContext, matched: bool) -> Overrides:
    task, is_humanoid = context.task, context.task.startswith("dmc:humanoid")
    default_frame_skip = 2 if context.spaces.image and not context.method.uses_rule("snap") else 1
    frame_skip = context.overrides.get("task.frame_skip", default_frame_skip)
    # The papers' schedules count decisions, so they last longer with a larger skip.
    steps_per_decision = 2 if matched else frame_skip
    noise_decisions = (
        2_000_000 if is_humanoid else 100_000 if task in _EASY_TASKS.split() else 500_000
    )
    learning_rate = 8e-5 if is_humanoid else 1e-4
    values: Overrides = {
        "task.frame_skip": frame_skip,
        "learner.hidden_sizes": (1024, 1024),
        "learner.orthogonal": True,
        "learner.gamma": 0.99 ** (frame_skip / steps_per_decision),
        "learner.n_step": math.ceil(6 / frame_skip),
        "learner.tau": 0.01,
        "learner.actor_lr": learning_rate,
        "learner.critic_lr": learning_rate,
        "learner.temperature_lr": 1e-4,
        "learner.initial_temperature": 0.1,
        "learner.min_log_std": -10.0,
        "encoder.features": 100 if is_humanoid else 50,
        "exploration.uniform_steps": 2000 * steps_per_decision if context.is_drqv2 else 0,
        "exploration.noise_steps": noise_decisions * steps_per_decision,
        "exploration.epsilon_steps": (5_000_000 if is_humanoid else 500_000) * steps_per_decision,
        "loop.warmup_steps": 4000,
        "loop.warmup_actions": "policy",
        "loop.updates_per_step": 0.25,
        "replay.whole_windows": True,
        "eval.every": 10_000,
    }
    if task.startswith("dmc:walker"):
        values["learner.batch_size"] = 512
        if frame_skip == 2 and task != "dmc:walker-run":  # SNAP's scripts keep 3 for walker-run
            values["learner.n_step"] = 1
    if task == "dmc:quadruped-run":
        values["replay.capacity"] = 100_000
    return values
