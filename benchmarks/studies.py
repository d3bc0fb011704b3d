"""Times studies and reports. Run it on idle cores."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import tenuto
from benchmarks.jobs import ROOT, print_table, time_command

METHODS = ("sac", "n-rep", "temporl", "taac", "sdar")
TASK_COUNT, EVALUATION_COUNT = 10, 20


def benchmark_speedup(output_directory: Path) -> None:
    arguments = (
        "compare LunarLanderContinuous-v3 --methods sdar --seeds 4 --steps 60000 --quiet --out"
    )
    one_core_s, two_core_s = (
        time_command(*arguments.split(), output_directory / str(cores), cores=cores)
        for cores in (1, 2)
    )
    row = [
        "Four seeds",
        f"{one_core_s:.0f} s",
        f"{two_core_s:.0f} s",
        f"{one_core_s / two_core_s:.2f}×",
    ]
    print_table(["", "One core", "Two", "Ratio"], [row])


def benchmark_reports(output_directory: Path) -> None:
    """Time `tenuto report` on synthetic runs with the logs of 100,000 steps."""
    sys.path.append(str(ROOT / "tests"))
    from fakes import create_fake_run

    rng, rows = np.random.default_rng(0), []
    random_returns = [f"Task{task}-v0=0" for task in range(TASK_COUNT)]
    for seeds in (range(10), range(10, 100)):
        for task, method, seed in np.ndindex(TASK_COUNT, len(METHODS), len(seeds)):
            returns = rng.normal(1, 1, EVALUATION_COUNT).cumsum()
            curve = dict(zip(range(5000, 100_001, 5000), returns.tolist(), strict=True))
            path = output_directory / f"runs/{task}-{method}-{seeds[seed]}"
            run = create_fake_run(path, f"Task{task}-v0", METHODS[method], seeds[seed], curve)
            run.training.rewind(0)
            run.training.append([{"step": 1000 * i, "act_share": 1 / i} for i in range(1, 101)])
        run_count = f"{TASK_COUNT * len(METHODS) * seeds.stop:,}"
        arguments = ("report", output_directory / "runs", "--random", *random_returns)
        page_seconds = ", ".join(f"{time_command(*arguments):.1f}" for _ in range(3))
        rows.append([run_count, f"{page_seconds} s", f"{time_command(*arguments, '--json'):.1f} s"])
    print_table(["Runs", "Page and files, three times", "`--json`"], rows)


def benchmark_smoke_studies(output_directory: Path) -> None:
    rows = []
    for name, _ in tenuto.list_studies():
        options = ("--scale", "smoke", "--quiet", "--out", output_directory / name)
        rows.append([name, f"{time_command('study', name, *options):.0f}"])
    print_table(["Study", "Seconds"], rows)


def main() -> None:
    parts = {
        "speed-up": benchmark_speedup,
        "reports": benchmark_reports,
        "smoke": benchmark_smoke_studies,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as output_directory:
            parts[name](Path(output_directory))


if __name__ == "__main__":
    main()
