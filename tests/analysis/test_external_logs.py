"""Logs of Stable-Baselines3, TensorBoard and W&B, and CSV files with missing or extra columns."""

import json
from pathlib import Path

import pytest

import tenuto

TASK = {"task": "T"}
TENSORBOARD = "Wall time,Step,Value\n1700000000.25,1000,-1200.5\n1700000061.25,4000,-180.5\n"
PROGRESS = """time/time_elapsed,rollout/ep_rew_mean,time/total_timesteps,eval/mean_reward,train/loss
1,10.5,100,,
,,200,33.5,0.1
5,20.5,300,,0.2
"""


def write_file(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def write_monitor(name, rows, start_time=1000, env_id="CartPole-v1"):
    metadata = json.dumps({"t_start": start_time, "env_id": env_id})
    return write_file(name, f"#{metadata}\nr,l,t\n" + "\n".join(rows.split()))


def read_curves(paths, **options):
    series = tenuto.report(paths, **options).findings.series
    return {
        (run.arm, run.seed): dict(zip(run.steps, run.values["return"], strict=True))
        for run in series
    }


def get_wall_seconds(path, **options):
    [run] = tenuto.report(path, **options).findings.series
    return run.values["wall_s"].tolist()


def test_monitor_has_its_task_and_cumulative_steps(cli):
    write_monitor("0.monitor.csv", "20.0,20,0.11 180.0,180,0.52 200.0,200,0.98")
    [row] = json.loads(cli("report 0.monitor.csv --json")[1])["results"]
    assert (row["task"], row["step"], row["mean"]) == ("CartPole-v1", 400, 200)


def test_parallel_monitors_are_one_run_and_directories_are_seeds():
    write_monitor("logs/a/0.monitor.csv", "1,10,1 3,30,5")
    write_monitor("logs/a/1.monitor.csv", "2,20,0.5", start_time=1001)
    write_monitor("logs/b/monitor.csv", "7,60,1")
    write_file("logs/b/progress.csv", PROGRESS)
    expected = {("ppo", "logs/a"): {10: 1, 30: 2, 60: 3}, ("ppo", "logs/b"): {60: 7}}
    assert read_curves("logs", labels={"method": "ppo"}) == expected
    paths = [*Path("logs").rglob("*monitor.csv"), "logs/a"]
    assert read_curves(paths, labels={"method": "ppo"}) == expected
    assert get_wall_seconds("logs/a") == [1, 1.5, 5]


@pytest.mark.parametrize(("name", "start_time"), [("eval", 1000), ("1", 2000)])
def test_named_or_consecutive_monitors_are_separate_runs(name, start_time):
    write_monitor("logs/0.monitor.csv", "1,10,1")
    write_monitor(f"logs/{name}.monitor.csv", "2,10,1", start_time)
    assert list(read_curves("logs").values()) == [{10: 1}, {10: 2}]


def test_resumed_monitor_keeps_its_episode_order():
    path = write_monitor("monitor.csv", "1,10,5 2,10,9 3,10,1", env_id="None")
    assert list(read_curves(path, labels=TASK).values()) == [{10: 1, 20: 2, 30: 3}]
    assert get_wall_seconds(path, labels=TASK) == [5, 9, 10]
    with pytest.raises(tenuto.UsageError, match=r"no env_id.*--labels task="):
        tenuto.report(path)


def test_progress_prefers_evaluation_returns():
    write_file("ppo/progress.csv", PROGRESS)
    assert read_curves("ppo", labels=TASK) == {("ppo", "ppo"): {200: 33.5}}
    assert get_wall_seconds("ppo", labels=TASK) == [3]
    curves = read_curves("ppo", labels=TASK, columns={"return": "rollout/ep_rew_mean"})
    assert curves == {("ppo", "ppo"): {100: 10.5, 300: 20.5}}


def test_tensorboard_export_with_labels(cli):
    path = write_file("export.csv", TENSORBOARD)
    output = cli("report export.csv --labels task=Pendulum-v1 method=lr=1 seed=0 --json")[1]
    [row] = json.loads(output)["results"]
    actual = row["task"], row["method"], row["step"], row["mean"]
    assert actual == ("Pendulum-v1", "lr=1", 4000, -180.5)
    assert get_wall_seconds(path, labels={"task": "T", "seed": 0}) == [0, 61]
    exit_code, _, error = cli("report export.csv")
    assert (exit_code, "--labels task=VALUE" in error) == (2, True)
    assert "Did you mean 'method'" in cli("report export.csv --labels methods=a")[2]


def write_chart(x_axis, metrics):
    columns = [
        f"{run} - {metric}{suffix}"
        for run in ("a - 1", "b")
        for metric in metrics
        for suffix in ("", "__MIN", "__MAX")
    ]
    rows = [[x_axis, *columns]]
    for step, values in {100: (1, ""), 200: (2, 4)}.items():
        cells = [v if m == "score" else 9 for v in values for m in metrics for _ in range(3)]
        rows.append([step, *cells])
    return write_file("chart.csv", "\n".join(",".join(f'"{c}"' for c in row) for row in rows))


def test_wandb_chart_has_a_curve_per_run():
    path = write_chart("global_step", ["_step", "score"])
    expected = {("sac", "a - 1"): {100: 1, 200: 2}, ("sac", "b"): {200: 4}}
    assert read_curves(path, labels=TASK | {"method": "sac"}) == expected
    assert [method for method, _ in read_curves(path, labels=TASK)] == ["a - 1", "b"]


def test_wandb_chart_needs_one_metric_and_a_step_axis():
    path = write_chart("Step", ["loss", "score"])
    with pytest.raises(tenuto.UsageError, match=r"loss, score.*--columns return="):
        tenuto.report(path, labels=TASK)
    assert read_curves(path, labels=TASK, columns={"return": "score"})["b", "b"] == {200: 4}
    with pytest.raises(tenuto.UsageError, match="x axis is 'Relative Time"):
        tenuto.report(write_chart("Relative Time (Process)", ["score"]), labels=TASK)


def test_wandb_history_skips_other_metrics_and_prefers_env_steps():
    path = write_file(
        "history.csv",
        ",_step,_runtime,global_step,charts/episodic_return,loss\n"
        "0,0,1.5,200.0,-5.5,\n1,1,2,300.0,NaN,0.1\n2,2,2.5,,,0.1\n3,3,4,400.0,-3,\n",
    )
    assert read_curves(path, labels=TASK) == {("history", "history"): {200: -5.5, 400: -3}}
    assert get_wall_seconds(path, labels=TASK) == [1.5, 4]


def test_wandb_history_of_several_runs_is_not_averaged():
    path = write_file("history.csv", "_step,return,run\n0,1,a\n0,3,b\n")
    with pytest.raises(tenuto.UsageError, match="several runs"):
        tenuto.report(path, labels=TASK)
    curves = read_curves(path, labels=TASK | {"method": "m"}, columns={"seed": "run"})
    assert curves == {("m", "a"): {0: 1}, ("m", "b"): {0: 3}}


def test_single_curve_files_are_pooled_only_with_a_method_label():
    paths = [write_file(f"{name}/x.csv", f"step,return\n10,{i}\n") for i, name in enumerate("ab")]
    assert [len(result.runs) for result in tenuto.report(paths, labels=TASK).results] == [1, 1]
    [row] = tenuto.report(paths, labels=TASK | {"method": "sac"}).summary()["results"]
    assert row["returns"] == [0, 1]


@pytest.mark.parametrize("delimiter", ["\t", ";"])
@pytest.mark.parametrize("cells", [("1.250", "980,5"), ("1,250", "980.5"), ("1.5", "980,5")])
def test_mixed_decimal_separators_are_rejected_with_both_cells(delimiter, cells):
    rows = [("seed", "step", "return"), ("0", "10", cells[0]), ("1", "10", cells[1])]
    path = write_file("x.csv", "\n".join(map(delimiter.join, rows)))
    with pytest.raises(tenuto.UsageError, match="line 2.* {}.*line 3.* {}".format(*cells)):
        tenuto.report(path, labels=TASK | {"method": "a"})


@pytest.mark.parametrize(
    "rows",
    [
        "seed,step,return,lr 0,10,100,0.1 0,10,900,0.001",
        "seed,step,return,lr,episode 0,10,100,0.1,0 0,10,900,0.001,0",
        "seed,step,return,lr 0,5,0,0.1 0,10,100,0.1 1,5,0,0.001 1,10,900,0.001",
    ],
)
def test_an_extra_column_that_separates_runs_is_not_averaged_over(rows):
    path = write_file("x.csv", "\n".join(rows.split()))
    labels = TASK | {"method": "a"}

    def get_means(**columns):
        return {
            r.arm: r.mean() for r in tenuto.report(path, labels=labels, columns=columns).results
        }

    with pytest.raises(tenuto.UsageError, match=r"lr \(0.1 and 0.001\).*method=method\+lr"):
        get_means()
    assert get_means(method="method+lr") == {"a (lr=0.1)": 100, "a (lr=0.001)": 900}
    assert get_means(ignore="lr") == {"a": 500}


def test_episode_rows_and_run_identifiers_are_accepted():
    rows = "seed,run_id,step,episode,length,return 0,x,5,0,7,0 0,x,9,0,7,1 0,x,9,1,8,3 "
    path = write_file("x.csv", "\n".join((rows + "1,y,5,0,7,0 1,y,9,0,9,4").split()))
    [row] = tenuto.report(path, labels=TASK | {"method": "a"}).summary()["results"]
    assert row["returns"] == [2, 4]
