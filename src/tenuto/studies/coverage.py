"""SNAP's grid-coverage experiment (its figure 2)."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tenuto.errors import UsageError
from tenuto.runs import files
from tenuto.runs.directory import PathLike
from tenuto.seeds import Stream, make_key_data
from tenuto.settings.read import validate_model
from tenuto.settings.schema import CoverageOptions

WALK_LENGTHS = ((20, 1000), (100, 3000))  # (episode_steps, steps)


class Coverage(NamedTuple):
    policy: str
    episode_steps: int
    steps: int
    percent: float  # of the cells, visited in one run; the mean over runs
    deviation: float
    visits: np.ndarray  # by cell; the mean over runs


def coverage(
    runs: int | None = None, *, seed: int | None = None, out: PathLike | None = None
) -> list[Coverage]:
    """Measure the share of a 51×51 grid that three random policies visit. `runs` defaults to 30.

    `out` is a new PNG, SVG or PDF file for the heat maps.
    """
    options = validate_model(CoverageOptions, {"runs": runs, "seed": seed})
    path = None if out is None else _validate_figure_path(out)

    from tenuto.studies.grid_walk import POLICIES, count_visits

    results: list[Coverage] = []
    for episode_steps, steps in WALK_LENGTHS:
        for index, policy in enumerate(POLICIES):
            key = make_key_data(options.seed, Stream.COVERAGE, len(results))
            visit_counts = np.asarray(count_visits(key, index, options.runs, episode_steps, steps))
            percent = 100 * (visit_counts > 0).mean((1, 2))
            mean, deviation = float(percent.mean()), float(percent.std(ddof=1))
            results.append(
                Coverage(policy, episode_steps, steps, mean, deviation, visit_counts.mean(0))
            )
    if path:
        from tenuto.analysis.heat_maps import plot_heat_maps

        plot_heat_maps(results).savefig(image := io.BytesIO(), format=path.suffix[1:].lower())
        files.write_atomically(path, image.getvalue())
    return results


def _validate_figure_path(out: PathLike) -> Path:
    from tenuto.analysis.heat_maps import FORMATS

    path = Path(out).expanduser()
    if path.suffix[1:].lower() not in FORMATS:
        raise UsageError(f"Cannot draw {path}. End its name with .{', .'.join(FORMATS)}.")
    if path.exists() or not path.parent.is_dir():
        cause = "It exists already" if path.exists() else f"{path.parent} is not a directory"
        raise UsageError(f"Cannot write {path}. {cause}. Choose another --out.")
    return path
