"""The arms of the return versus switch rate sweep: SDAR's budgets, and the baselines."""

from tenuto.errors import UsageError
from tenuto.settings.read import Overrides
from tenuto.settings.schema import Settings, Sweep
from tenuto.studies.spec import Arm, LevelOverrides
from tenuto.tasks.actions import make_action_scale
from tenuto.tasks.limits import broadcast_limit, get_min_hold_steps
from tenuto.tasks.spaces import Spaces

CAPS_WEIGHTS = ("persistence.temporal_weight", "persistence.spatial_weight")
SWEPT_SETTINGS = ("limits.switch_rate", "persistence.repeat", *CAPS_WEIGHTS)


def reject_swept_settings(overrides: Overrides) -> None:
    for name in overrides.keys() & SWEPT_SETTINGS:
        raise UsageError(
            f"The trade-off sets {name} itself. Remove it; see --rates and --caps-weights."
        )


def make_tradeoff_arms(sweep: Sweep, spaces: Spaces, settings: Settings) -> list[Arm]:
    """Return the arms of `sweep`, each named "FAMILY (VALUE)"."""

    def make_arm(name: str, method: str, values: Overrides) -> Arm:
        return Arm(name, method, LevelOverrides(values))

    repeat_counts = {get_min_hold_steps(rate * settings.task.frame_skip) for rate in sweep.rates}
    arms = [
        *(
            make_arm(f"sdar ({rate:g})", "sdar", {"limits.switch_rate": rate})
            for rate in sorted({*sweep.rates})
        ),
        *(
            make_arm(f"n-rep ({repeat})", "n-rep", {"persistence.repeat": repeat})
            for repeat in sorted(repeat_counts)
        ),
    ]
    if spaces.counts:  # deadbands and CAPS do not apply to discrete actions
        return arms
    scale = make_action_scale(spaces.action)
    min_deadband = broadcast_limit(settings.limits, "deadband", spaces.action_size)
    for range_fraction in sorted({*sweep.deadbands}):
        deadband = (range_fraction * (scale.high - scale.low)).clip(min_deadband).tolist()
        arms.append(
            make_arm(f"deadband ({100 * range_fraction:g}%)", "sac", {"limits.deadband": deadband})
        )
    for weight in sorted({*sweep.caps_weights}):
        arms.append(make_arm(f"caps ({weight:g})", "caps", dict.fromkeys(CAPS_WEIGHTS, weight)))
    return [*arms, make_arm("sac", "sac", {})]
