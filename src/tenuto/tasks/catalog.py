"""The catalog of tested tasks, available without importing their packages."""

from importlib.util import find_spec
from typing import NamedTuple


class TaskInfo(NamedTuple):
    name: str
    observations: int
    actions: int  # dimensions, or choices if discrete
    extra: str | None
    installed: bool
    discrete: bool


# Maps each package extra to the module that it installs.
EXTRA_MODULES = {
    "box2d": "Box2D",
    "mujoco": "mujoco",
    "dmc": "dm_control",
    "pixels": "pygame",
    "envpool": "envpool",
    "playground": "mujoco_playground",
}

DMC = "dmc:"
# (domain, tasks, observation size, action size). The LQR tasks are omitted: their actions are
# unbounded.
_DMC_DOMAINS = (
    ("acrobot", "swingup swingup_sparse", 6, 1),
    ("ball_in_cup", "catch", 8, 2),
    ("cartpole", "balance balance_sparse swingup swingup_sparse", 5, 1),
    ("cartpole", "two_poles", 8, 1),
    ("cartpole", "three_poles", 11, 1),
    ("cheetah", "run", 17, 6),
    ("dog", "stand walk trot run", 223, 38),
    ("dog", "fetch", 232, 38),
    ("finger", "spin", 9, 2),
    ("finger", "turn_easy turn_hard", 12, 2),
    ("fish", "upright", 21, 5),
    ("fish", "swim", 24, 5),
    ("hopper", "stand hop", 15, 4),
    ("humanoid", "stand walk run", 67, 21),
    ("humanoid", "run_pure_state", 55, 21),
    ("humanoid_CMU", "stand walk run", 137, 56),
    ("manipulator", "bring_ball bring_peg insert_ball insert_peg", 44, 5),
    ("pendulum", "swingup", 3, 1),
    ("point_mass", "easy hard", 4, 2),
    ("quadruped", "walk run", 78, 12),
    ("quadruped", "escape", 101, 12),
    ("quadruped", "fetch", 90, 12),
    ("reacher", "easy hard", 6, 2),
    ("stacker", "stack_2", 49, 5),
    ("stacker", "stack_4", 63, 5),
    ("swimmer", "swimmer6", 25, 5),
    ("swimmer", "swimmer15", 61, 14),
    ("walker", "stand walk run", 24, 6),
)
DMC_TASKS = {
    f"{DMC}{domain}-{task}": (observation_size, action_size)
    for domain, tasks, observation_size, action_size in _DMC_DOMAINS
    for task in tasks.split()
}
GRID = "grid:"
GRID_TASKS = {f"{GRID}{name}": (60, 4) for name in ("cliff", "bridge", "zigzag")}
JAX, PLAYGROUND, ENVPOOL = "jax:", "playground:", "envpool:"
JAX_TASKS = {f"{JAX}Pendulum-v1": (3, 1)}
PLAYGROUND_TASKS = {
    f"{PLAYGROUND}{task}": (observation_size, action_size)
    for tasks, observation_size, action_size in (
        ("AcrobotSwingup AcrobotSwingupSparse", 6, 1),
        ("BallInCup", 8, 2),
        ("CartpoleBalance CartpoleBalanceSparse CartpoleSwingup CartpoleSwingupSparse", 5, 1),
        ("CheetahRun", 17, 6),
        ("FingerSpin", 9, 2),
        ("FingerTurnEasy FingerTurnHard", 12, 2),
        ("FishSwim", 24, 5),
        ("HopperHop HopperStand", 15, 4),
        ("HumanoidStand HumanoidWalk HumanoidRun", 67, 21),
        ("PendulumSwingup", 3, 1),
        ("PointMass", 4, 2),
        ("ReacherEasy ReacherHard", 6, 2),
        ("SwimmerSwimmer6", 25, 5),
        ("WalkerStand WalkerWalk WalkerRun", 24, 6),
    )
    for task in tasks.split()
}
# Built without Gymnasium's registry. EnvPool has a registry of its own.
BUILTIN_TASKS = DMC_TASKS | GRID_TASKS | JAX_TASKS | PLAYGROUND_TASKS
BUILTIN_PREFIXES = (DMC, GRID, JAX, PLAYGROUND, ENVPOOL)

_DISCRETE_TASKS: dict[str | None, dict[str, tuple[int, int]]] = {
    None: {"CartPole-v1": (4, 2), "MountainCar-v0": (2, 3), "Acrobot-v1": (6, 3), **GRID_TASKS},
    "box2d": {"LunarLander-v3": (8, 4)},
}
_CONTINUOUS_TASKS: dict[str | None, dict[str, tuple[int, int]]] = {
    None: {"Pendulum-v1": (3, 1), "MountainCarContinuous-v0": (2, 1), **JAX_TASKS},
    "box2d": {
        "LunarLanderContinuous-v3": (8, 2),
        "BipedalWalker-v3": (24, 4),
        "BipedalWalkerHardcore-v3": (24, 4),
    },
    "mujoco": {
        "InvertedPendulum-v5": (4, 1),
        "InvertedDoublePendulum-v5": (9, 1),
        "Reacher-v5": (10, 2),
        "Swimmer-v5": (8, 2),
        "Hopper-v5": (11, 3),
        "HalfCheetah-v5": (17, 6),
        "Walker2d-v5": (17, 6),
        "Pusher-v5": (23, 7),
        "Ant-v5": (105, 8),
        "Humanoid-v5": (348, 17),
        "HumanoidStandup-v5": (348, 17),
    },
    "dmc": DMC_TASKS,
    "playground": PLAYGROUND_TASKS,
}


def _list_envpool_tasks(
    tasks_by_extra: dict[str | None, dict[str, tuple[int, int]]],
) -> dict[str, tuple[int, int]]:
    """Return EnvPool's versions of the Gymnasium tasks in `tasks_by_extra`."""
    return {
        f"{ENVPOOL}{name}": sizes
        for tasks in tasks_by_extra.values()
        for name, sizes in tasks.items()
        if not name.startswith(BUILTIN_PREFIXES)
    }


_DISCRETE_TASKS["envpool"] = _list_envpool_tasks(_DISCRETE_TASKS)
_CONTINUOUS_TASKS["envpool"] = _list_envpool_tasks(_CONTINUOUS_TASKS) | {
    f"{ENVPOOL}CartpoleSwingup-v1": (5, 1),
    f"{ENVPOOL}CheetahRun-v1": (17, 6),
    f"{ENVPOOL}WalkerWalk-v1": (24, 6),
}


def list_tasks() -> list[TaskInfo]:
    """Return the known tasks, with their space sizes and the extra that each requires."""
    installed = {extra: find_spec(module) is not None for extra, module in EXTRA_MODULES.items()}
    return [
        TaskInfo(
            name=name,
            observations=observation_size,
            actions=action_size,
            extra=extra,
            installed=extra is None or installed[extra],
            discrete=tasks_by_extra is _DISCRETE_TASKS,
        )
        for tasks_by_extra in (_DISCRETE_TASKS, _CONTINUOUS_TASKS)
        for extra, tasks in tasks_by_extra.items()
        for name, (observation_size, action_size) in tasks.items()
    ]
