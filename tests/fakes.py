"""Run directories with synthetic logs, for testing reports without training."""

import numpy as np
from parts import spaces

from tenuto.runs.directory import RunDirectory
from tenuto.runs.record import Record
from tenuto.runs.trace import Trace
from tenuto.settings.read import to_settings


def create_fake_run(
    path,
    task="Pendulum-v1",
    method="sac",
    seed=0,
    curve=None,
    status="finished",
    record_fields=None,
    **settings,
):
    """Create a run directory. `curve` maps each step to the mean return of two episodes."""
    curve, directory = curve or {100: seed, 200: 10 + seed}, RunDirectory(path)
    settings.setdefault("loop__warmup_steps", 0)
    record = Record(
        task=task,
        method=method,
        seed=seed,
        steps=max(curve),
        status=status,
        error="The loss diverged." if status == "failed" else None,
        settings=to_settings({name.replace("__", "."): v for name, v in settings.items()}),
        spaces=spaces(3, 2),
        versions={},
        hardware={},
        **record_fields or {},
    )
    episodes = ({"length": 11, "apr": 1, "afr": 0.4}, {"length": 31, "apr": 3, "afr": 0.2})
    with directory.create(record):
        for table in (directory.evaluations, directory.training, directory.holds):
            table.rewind(0)
        directory.evaluations.append(
            [
                {"step": step, "episode": i, "return": value + 2 * i - 1, "wall_s": step / 50}
                | episode
                for step, value in curve.items()
                for i, episode in enumerate(episodes)
            ]
        )
        directory.holds.append([{"step": step, "act_share": 0.6} for step in curve])
        directory.training.append([{"step": step, "act_share": 0.25} for step in curve])
        acted = np.arange(20)[:, None] % [2, 5] == 0
        actions = np.sin(acted.cumsum(0)).tolist()
        directory.write_trace(Trace(step=max(curve), actions=actions, acted=acted.tolist()))
    return directory
