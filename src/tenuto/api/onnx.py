"""Exporting a run's policy: convert it, check the model against the library, then write it."""

import math
import os
from collections import defaultdict
from contextlib import nullcontext
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tenuto.errors import RunError, UsageError, missing_extra_error, warn
from tenuto.runs import files
from tenuto.runs.checkpoint import Best, Manifest
from tenuto.runs.directory import RunDirectory
from tenuto.runs.record import Record
from tenuto.seeds import Stream
from tenuto.settings.schema import EvaluationOptions, Settings
from tenuto.user_code import format_user_exception, strip_file_path

if TYPE_CHECKING:
    import onnx_ir

    from tenuto.agent.actor import FrozenPolicy
    from tenuto.deploy.lockstep import Lockstep
    from tenuto.deploy.step import Step
    from tenuto.tasks.env import Env
    from tenuto.training.evaluation import Evaluation

MAX_TIE_FRACTION = 0.01  # of the checked steps
SIGNIFICANCE_LEVEL = 0.05
PRODUCER_SIGNATURE = b"\x12\x06tenuto"  # the producer_name field in protobuf encoding


class Export(NamedTuple):
    """An exported ONNX file, with the episodes on which it was checked."""

    path: Path
    stochastic: bool
    evaluation: "Evaluation"
    steps: int
    largest_difference: float  # from the library's action, in env units
    ties: int  # steps on which rounding changed a switch or a discrete action

    def summary(self) -> dict[str, Any]:
        fields = {name: value for name, value in self._asdict().items() if name != "evaluation"}
        return fields | {"path": str(self.path)} | self.evaluation.summary()


def check_export_path(path: Path) -> None:
    """Raise unless the export extra is installed and `path` is new or an earlier export."""
    if not find_spec("jax2onnx") or not find_spec("onnxruntime"):
        raise missing_extra_error("Export", "export")
    files.require_output(path, (".onnx",), "--out", PRODUCER_SIGNATURE)


def write_onnx(
    policy: "FrozenPolicy",
    policy_step: int,
    run_directory: RunDirectory,
    env: "Env",
    options: EvaluationOptions,
    stochastic: bool,
    path: Path,
) -> Export:
    """Write `policy` to `path`, only if it is trained, within budget and converted correctly."""
    import jax

    from tenuto.deploy.step import Step
    from tenuto.persistence.hold import Mode
    from tenuto.training.evaluation import Evaluation, run_episodes

    record, manifest = run_directory.read(), run_directory.checkpoint.manifest()
    assert manifest is not None  # `policy` was loaded from it
    settings = record.settings
    _check_trained(policy_step, manifest, settings)
    best = _find_exportable_best(policy_step, manifest, settings)

    mode = Mode.EVALUATE if stochastic else Mode.DETERMINISTIC
    # Accelerators default to TF32 or bfloat16 products, whose error exceeds the check's tolerance.
    on_cpu = jax.default_backend() == "cpu"
    with nullcontext() if on_cpu else jax.default_matmul_precision("highest"):
        step = Step(policy, record.spaces, mode, env.latest)
        model, lockstep = _convert_and_load(step, env, record)
        stream = Stream.LATER_EVALUATION
        episodes = run_episodes(
            policy, env, options.episodes, options.seed, stream, settings, mode, lockstep
        )
    if lockstep.ties > MAX_TIE_FRACTION * lockstep.steps + 1:
        raise RunError(
            f"The ONNX model differed from the library on {lockstep.ties:,} of {lockstep.steps:,} "
            "steps, which rounding does not explain, so it was not written. Install the versions "
            "of jax, jax2onnx and onnxruntime in requirements.lock, and export again."
        )
    evaluation = Evaluation(policy_step, episodes, record.budget)
    _check_budget(evaluation, best)

    from tenuto.deploy.convert import serialize_model, set_metadata

    set_metadata(
        model,
        task=Path(record.task).name,
        method=strip_file_path(record.method),
        step=policy_step,
        mode="stochastic" if stochastic else "deterministic",
        action_space=record.spaces.action.model_dump(mode="json"),
        limits=settings.limits.model_dump(mode="json"),
        measured={"return": evaluation.mean_return, "episodes": len(episodes)},
    )
    files.make_directory(path.parent.absolute(), path.parent)
    files.write_atomically(path, serialize_model(model))
    if best:
        warn_if_best_is_better(run_directory.evaluations.read(), best.step)
    return Export(
        path, stochastic, evaluation, lockstep.steps, lockstep.largest_difference, lockstep.ties
    )


def _convert_and_load(step: "Step", env: "Env", record: Record) -> "tuple[onnx_ir.Model, Lockstep]":
    # ONNX Runtime reads this when it initializes. Its telemetry is on by default.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        from tenuto.deploy.convert import convert_step, serialize_model
        from tenuto.deploy.lockstep import Lockstep

        model = convert_step(step)
        return model, Lockstep(serialize_model(model), step, env)
    except Exception as error:
        _check_converter()
        raise UsageError(
            f"The method {record.method} could not be converted: "
            f"{format_user_exception(error):.300}. Its `decide` "
            "may use only operations that jax2onnx and ONNX Runtime support."
        ) from error


def _check_converter() -> None:
    """Raise if the installed packages cannot convert even a function with no user code."""
    try:
        import flax.nnx  # noqa: F401  # jax2onnx suppresses this import's error, and fails later
        import jax2onnx
        import onnxruntime  # noqa: F401

        jax2onnx.to_onnx(lambda x: x + 1, [(1,)])
    except Exception as error:
        raise UsageError(
            f"Export does not work with the installed jax {version('jax')} and jax2onnx "
            f"{version('jax2onnx')}, for any method ({type(error).__name__}: {error!s:.300}). "
            "To install compatible versions, run in your clone of Tenuto: "
            'pip install --constraint requirements.lock ".[export]"'
        ) from error


def _is_trained(policy_step: int, manifest: Manifest, settings: Settings) -> bool:
    """Return whether the run's first update came at or before `policy_step`."""
    if policy_step == manifest.counters.steps:
        return manifest.counters.updates > 0
    # The checkpoint stores no update count for the best policy. Updates run in whole blocks.
    loop, actor_every = settings.loop, settings.learner.actor_every
    block_size = math.ceil(loop.updates_per_call / actor_every) * actor_every
    return round((policy_step - loop.warmup_steps) * loop.updates_per_step, 6) >= block_size


def _check_trained(policy_step: int, manifest: Manifest, settings: Settings) -> None:
    if _is_trained(policy_step, manifest, settings):
        return
    fix = (
        "Export the last policy, without --best."
        if manifest.counters.updates
        else "Train for longer with `tenuto resume --steps`."
    )
    raise UsageError(
        f"The policy of step {policy_step:,} has had no update (loop.warmup_steps="
        f"{settings.loop.warmup_steps}), so nothing was written. {fix}"
    )


def _find_exportable_best(policy_step: int, manifest: Manifest, settings: Settings) -> Best | None:
    """Return the run's best policy, if it is trained, within budget and not the exported one."""
    best = manifest.best
    if best is None or best.step == policy_step or not best.within_budget:
        return None
    return best if _is_trained(best.step, manifest, settings) else None


def _check_budget(evaluation: "Evaluation", best: Best | None) -> None:
    if evaluation.budget is None or evaluation.budget_met:
        return
    rates = evaluation.counts.per_dimension()["switch_rate"]
    violations = "; ".join(
        f"dimension {index}: {rate:.4g} > {limit:g}"
        for index, (rate, limit) in enumerate(zip(rates, evaluation.budget, strict=True))
        if rate > limit
    )
    alternative = f", or export the policy of step {best.step:,} with --best" if best else ""
    raise UsageError(
        f"The policy of step {evaluation.step:,} switches more often than limits.switch_rate "
        f"allows ({violations}), so nothing was written. Train for longer with "
        f"`tenuto resume --steps`{alternative}."
    )


def warn_if_best_is_better(evaluation_rows: list[dict[str, float]], best_step: int) -> None:
    """Warn if the returns at `best_step` significantly exceed those of the last evaluation.

    All of a run's evaluations use the same episode seeds, so this is a one-sided paired t-test.
    `best_step` was selected as a maximum, so the level is divided by the number of candidates.
    """
    from scipy.special import stdtrit

    returns: dict[int, dict[float, float]] = defaultdict(dict)
    for row in evaluation_rows:
        returns[int(row["step"])][row["episode"]] = row["return"]
    last_step = max(returns, default=best_step)
    episodes = returns[best_step].keys() & returns[last_step].keys()
    if best_step == last_step or len(episodes) < 2:
        return
    best_returns, last_returns = (
        np.array([returns[step][episode] for episode in episodes])
        for step in (best_step, last_step)
    )
    differences = best_returns - last_returns
    standard_error = differences.std(ddof=1) / math.sqrt(len(episodes))
    if standard_error > 1e-12 * abs(differences.mean()):
        level = SIGNIFICANCE_LEVEL / (len(returns) - 1)
        significant = differences.mean() > stdtrit(len(episodes) - 1, 1 - level) * standard_error
    else:  # t is undefined for equal differences, so use the sign test
        significant = differences.mean() > 0 and 0.5 ** len(episodes) < SIGNIFICANCE_LEVEL
    if significant:
        warn(
            f"This export holds the last policy, but the best policy is clearly better: mean "
            f"return {best_returns.mean():.4g} at step {best_step:,}, against "
            f"{last_returns.mean():.4g} at step {last_step:,}, on the same {len(episodes)} "
            "episodes. Export it with --best."
        )
