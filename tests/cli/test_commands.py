import json
import re
import sys
from pathlib import Path

import pytest
from support import METHODS, read_all_files, run_process

import tenuto

TINY = "--preset tiny --steps 60"


def test_train_reports_on_stdout_and_its_next_command_works(cli):
    exit_code, output, error = cli(f"train Pendulum-v1 {TINY}")
    assert exit_code == 0
    assert re.search(r"step 60/60 .*return .*APR .*steps/s .*left", error)
    assert "\x1b" not in error + output
    assert "steps/s" not in output
    assert output.splitlines()[-1] == "Next: tenuto eval runs/Pendulum-v1-sdar-s0"
    exit_code, output, _ = cli("eval runs/Pendulum-v1-sdar-s0 --episodes 1")
    assert exit_code == 0
    assert re.search(r"dimension +APR +AFR +act share +switch rate\nall .*\n0 ", output)
    assert "runs/Pendulum-v1-sdar-s0-2" in cli(f"train Pendulum-v1 {TINY} --quiet")[1]


def test_eval_prints_strict_json_with_null_for_an_infinite_apr(cli):
    cli(f"train Pendulum-v1 --method n-rep --persistence.repeat 200 {TINY} --out r")
    metrics = json.loads(cli("eval r --episodes 2 --json")[1], parse_constant=pytest.fail)
    expected = {"length": 200, "apr": None, "afr": 0, "act_share": 0, "apr_per_dimension": [None]}
    assert expected.items() <= metrics.items()
    assert metrics["return"] == pytest.approx(sum(metrics["returns"]) / 2)


@pytest.mark.filterwarnings("ignore::tenuto.RunWarning")
def test_the_closing_summary_pools_apr_and_afr_over_all_steps(train, cli):
    run = train("Pendulum-v1", out="r")
    # 10 pairs without a switch, 30 pairs with 10 switches, and an episode without a pair.
    (run.path / "eval.csv").write_text(
        "step,episode,return,length,apr,afr,wall_s\n"
        "60,0,1,11,inf,0.0,1\n60,1,2,31,3.0,0.4,1\n60,2,6,1,nan,nan,1\n"
    )
    assert "Last policy: return 3.0, APR 4.00, AFR 0.300 (3 episodes)" in cli("resume r")[1]


def test_flags_accept_common_syntaxes(cli):
    flags = (
        "--learner.hidden-sizes 8, 4 --learner.batch_size=4 --learner.target-entropy -5e-1 "
        """--learner.critic-norm false --learner.soft-target --task.kwargs '{"g": 3}'"""
    )
    assert cli(f"train Pendulum-v1 --preset tiny --steps 1e1 --out r {flags}")[0] == 0
    record = tenuto.load("r").record
    learner = record.settings.learner
    assert (learner.hidden_sizes, learner.batch_size, learner.target_entropy) == ((8, 4), 4, -0.5)
    assert (learner.critic_norm, learner.soft_target) == (False, True)
    assert (record.steps, record.settings.task.kwargs) == (10, {"g": 3})


def test_env_output_is_excluded_from_the_json(cli):
    Path("printing_env.py").write_text(
        "import gymnasium\nprint('hello')\ndef make(): return gymnasium.make('Pendulum-v1')"
    )
    cli(f"train printing_env.py:make {TINY} --out r")
    assert (
        json.loads(cli("eval r --episodes 1 --json --task printing_env.py:make")[1])["length"]
        == 200
    )


def test_list_prints_methods_and_tasks(cli):
    assert [row["name"] for row in json.loads(cli("list methods --json")[1])] == METHODS
    assert re.search(r"Humanoid-v5 +348 +17 +mujoco +yes", cli("list tasks")[1])


@pytest.mark.parametrize(
    "arguments", ["--help", "train --help", "list methods", "list tasks", "--version"]
)
def test_informational_commands_do_not_import_jax_or_simulators(arguments):
    process = run_process(sys.executable, "-X", "importtime", "-m", "tenuto", *arguments.split())
    assert (process.returncode, bool(process.stdout)) == (0, True)
    assert not re.findall(r"\| +(jax|gymnasium|mujoco)$", process.stderr, re.MULTILINE)


FILES = {
    "broken.toml": b"[learner]\ngamma = 0,9\n",
    "pasted.toml": "steps =\u00a05".encode(),
    "typo.toml": b"[learner]\ngama = 0.9\n",
    "group.toml": b"[lerner]\ngamma = 0.9\n",
    "range.toml": b"[learner]\nbatch_size = true\n",
    "wide.toml": "steps = 5".encode("utf-16"),
    "plant.py": b"def make_env():\n    return 3\n",
    "syntax.py": b"def make_env(:\n",
    "notes/todo.txt": b"keep",
    "old/run.json": b"{",
}


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("trian Pendulum-v1", "Did you mean 'train'"),
        ("train", "required: TASK"),
        ("train Pendulm-v1", "Did you mean 'Pendulum-v1'"),
        ("train pendulum", "Did you mean 'Pendulum-v1'"),
        ("train Pendulum-v9", "Did you mean 'Pendulum-v1'"),
        ("train LunarLanderContinuous-v2", "LunarLanderContinuous-v3"),
        ("train CartPole-v1 --method sdar", "needs continuous actions"),
        ("train 'a b'", "tenuto list tasks"),
        ("train Pendulum-v1 --method sadr", "Did you mean 'sdar'"),
        ("train Pendulum-v1 --metod sac", "Did you mean '--method'"),
        ("train Pendulum-v1 --preset fats", "Did you mean 'fast'"),
        ("train Pendulum-v1 --learner.gama 0.9", "Did you mean '--learner.gamma'"),
        ("train Pendulum-v1 --batch-size 8", "Did you mean '--learner.batch-size'"),
        ("train Pendulum-v1 --learner.gamma 1.5", "learner.gamma cannot be '1.5'.* equal to 1"),
        ("train Pendulum-v1 --learner.gamma nan", "learner.gamma .*finite"),
        ("train Pendulum-v1 --learner.hidden-sizes 8 0", "hidden_sizes cannot be '0'"),
        ("train Pendulum-v1 --learner.kind ppo", "must be 'sac'"),
        ("train Pendulum-v1 --steps -5", "steps cannot be '-5'"),
        ("train Pendulum-v1 --steps 10k", "steps cannot be '10k'.*integer"),
        ("train Pendulum-v1 --seed -1", "seed cannot be '-1'"),
        ("train Pendulum-v1 --task.kwargs {g:1}", "task.kwargs.*JSON"),
        ("""train Pendulum-v1 --task.kwargs '{"h": 1}'""", "argument 'h'.*task.kwargs"),
        ("train Pendulum-v1 --method sac --persistence.repeat 2", "no effect on sac.*n-rep"),
        ("train Pendulum-v1 --method n-rep --replay.capacity 6", "at least 8"),
        (
            f"train Pendulum-v1 --learner.hidden-sizes {'8192 ' * 16}",
            r"networks \d\d\.\d GB.*16\.0 GB is free. Lower learner.hidden_sizes",
        ),
        (
            "train Pendulum-v1 --learner.batch-size 65536 --loop.updates-per-call 1024",
            "67,108,864 samples.*Lower loop.updates_per_call to 256",
        ),
        (
            "train Pendulum-v1 --learner.batch-size 65536 --learner.hidden-sizes 8192 8192",
            "activations 17.2 GB.*Lower learner.batch_size",
        ),
        ("train Pendulum-v1 --config none.toml", "Cannot read none.toml"),
        ("train Pendulum-v1 --config broken.toml", "not valid TOML.*line 2"),
        ("train Pendulum-v1 --config pasted.toml", r"line 1.*steps =\\xa05"),
        ("train Pendulum-v1 --config typo.toml", "In typo.toml.*'learner.gamma'"),
        ("train Pendulum-v1 --config group.toml", "Did you mean 'learner'"),
        ("train Pendulum-v1 --config range.toml", "batch_size cannot be True"),
        ("train Pendulum-v1 --config wide.toml", "Save it as UTF-8"),
        ("train plant.py", "plant.py:make_env"),
        ("train plant.py:make_evn", "Did you mean 'make_env'"),
        ("train plant.py:make_env", "returned int"),
        ("train none.py:make_env", "no file .*none.py"),
        ("train syntax.py:make_env", "SyntaxError.*line 1"),
        ("train Pendulum-v1 --out old", "never overwrites.*tenuto resume old"),
        ("train Pendulum-v1 --out notes", "not an empty directory"),
        ("train Pendulum-v1 --out plant.py", "not an empty directory"),
        ("train Pendulum-v1 --out plant.py/run", "Cannot make the directory"),
        ("eval notes", "not a run: it has no run.json"),
        ("resume notes", "not a run: it has no run.json"),
        ("resume none", "does not exist"),
        ("eval .", "such as old"),
        ("eval old", "run.json is damaged"),
        ("eval old --bets", "Did you mean '--best'"),
        ("list method", "Did you mean 'methods'"),
    ],
)
def test_invalid_input_prints_one_error_and_changes_no_file(
    cli, monkeypatch, command_line, message
):
    monkeypatch.setattr("tenuto.resources.get_free_memory", lambda: 16e9)
    for name, data in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(data)
    before = read_all_files(".")
    exit_code, output, error = cli(command_line)
    assert (exit_code, output) == (2, "")
    assert re.fullmatch(f"error: .*{message}.*\n", error), error
    assert {
        path: data for path, data in read_all_files(".").items() if path.suffix != ".pyc"
    } == before
    assert not Path("runs").exists()
