"""Every setting with its type, range and meaning. The flags and docs are derived from this.

The defaults are the published ones; presets hold the differences.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from tenuto.settings.values import (
    Groups,
    Integer,
    JsonObject,
    NonEmptyTuple,
    PathText,
    PerActuator,
    Real,
    Sizes,
)

MAX_STEPS = 2_000_000_000
MAX_PINK_STEPS = 10_000
# Parts that several settings need.
_GAUSSIAN, _SOFT = "sac crossq", "sac crossq categorical"
_TARGETS, _EPSILON_GREEDY = "sac drqv2 dqn categorical", "epsilon epsilon-zeta dqn"


def _setting(
    default: Any, description: str, *, needs: str = "", traced: bool = False, **bounds: Any
) -> Any:
    """Declare a setting. It has an effect only if one of the parts in `needs` is in use.

    A `traced` value is an input of the compiled programs, so runs that differ in it share them.
    """
    extra: dict[str, Any] = {"needs": needs, "traced": traced}
    return Field(default, description=description, json_schema_extra=extra, **bounds)


def get_traced_fields(schema: type[BaseModel]) -> list[str]:
    extras: dict[str, Any] = {name: x.json_schema_extra for name, x in schema.model_fields.items()}
    return [name for name, extra in extras.items() if extra["traced"]]


class FrozenModel(BaseModel):
    """Frozen data with no unknown fields and no NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Group(FrozenModel):
    """Only the fields that a caller sets override the preset."""


class TaskSettings(Group):
    kwargs: JsonObject = _setting(
        {}, "Keyword arguments for the env or its factory, as a JSON object."
    )
    max_episode_steps: Integer | None = _setting(
        None, "Time limit of an episode. Unset keeps the env's own.", ge=1
    )
    num_envs: Integer = _setting(
        1, "Training envs that step at once, in processes or as one batch.", ge=1, le=65_536
    )
    frame_skip: Integer = _setting(
        1, "Env steps per decision. Those in between are not observed or rendered.", ge=1, le=1000
    )
    pixels: bool = _setting(False, "Observe rendered images in place of the state.")
    image_size: Integer = _setting(
        84, "Side length of a rendered image, in pixels.", needs="rendering", ge=8, le=512
    )
    render_quality: Literal["stock", "plain"] = _setting(
        "stock", "MuJoCo's plain look has no shadows or reflections.", needs="rendering"
    )
    camera: Integer | None = _setting(
        None,
        "Index of the MuJoCo camera. Unset prefers the one named track; -1 keeps the env's own.",
        needs="rendering",
        ge=-1,
    )
    image_layout: Literal["auto", "hwc", "chw", "flat"] = _setting(
        "auto", "Axis order of the env's own images. flat treats them as a vector."
    )
    frame_stack: Integer = _setting(
        3, "Number of images that are stacked into one observation.", needs="images", ge=1, le=16
    )


class LearnerSettings(Group):
    kind: Literal["sac", "crossq", "drqv2", "dqn", "categorical"] = _setting(
        "sac", "Base algorithm. The method sets it."
    )
    hidden_sizes: Sizes = _setting((256, 256), "Widths of each network's hidden layers.")
    orthogonal: bool = _setting(False, "Orthogonal instead of uniform weight initialisation.")
    batch_size: Integer = _setting(256, "Number of replay windows in one update.", ge=1, le=65_536)
    gamma: Real = _setting(
        0.99, "Discount per env step, or per frame skip.", traced=True, ge=0, le=1
    )
    n_step: Integer = _setting(1, "Env steps, or frame skips, in a critic target.", ge=1, le=1000)
    tau: Real = _setting(
        0.005,
        "Polyak averaging coefficient of the target networks.",
        traced=True,
        needs=_TARGETS,
        gt=0,
        le=1,
    )
    actor_lr: Real = _setting(
        3e-4,
        "Learning rate of the actor and a rule's networks.",
        traced=True,
        needs="policy-step",
        gt=0,
        le=1,
    )
    critic_lr: Real = _setting(
        1e-3, "Learning rate of the critics and the encoder.", traced=True, gt=0, le=1
    )
    adam_epsilon: Real = _setting(
        1e-8, "Adam's epsilon, which damps the steps of smaller gradients.", gt=0, le=1
    )
    temperature_lr: Real = _setting(
        1e-3,
        "Learning rate of the log temperatures.",
        traced=True,
        needs=f"{_SOFT} sdar",
        ge=0,
        le=1,
    )
    initial_temperature: Real = _setting(
        1.0,
        "Initial action temperature. 0 disables the entropy bonus.",
        needs=_SOFT,
        ge=0,
    )
    target_entropy: Real = _setting(
        -1.0, "Target entropy per action dimension.", traced=True, needs=_GAUSSIAN, lt=0.69
    )
    position_entropy: Real = _setting(
        0.3,
        "Target entropy of a categorical head, as a fraction of its maximum.",
        traced=True,
        needs="categorical",
        gt=0,
        lt=1,
    )
    min_log_std: Real = _setting(
        -5.0, "Minimum log standard deviation of the policy.", needs=_GAUSSIAN, ge=-20, lt=2
    )
    soft_target: bool = _setting(
        True, "Include the entropy bonus in the critic's target.", needs=f"{_SOFT} sdar pic"
    )
    actor_every: Integer = _setting(
        1, "Critic updates per policy update.", needs="policy-step", ge=1, le=100
    )
    critic_norm: bool = _setting(
        False, "RMS-normalise before each of the critics' ReLUs.", needs=_TARGETS
    )
    value_gain: Real = _setting(1.0, "Factor on the critics' outputs.", gt=0)
    scale_observations: bool = _setting(
        False, "Standardise observations with the warm-up's statistics.", needs="states"
    )
    scale_rewards: bool = _setting(
        False, "Measure values and temperatures in units of the warm-up's rewards."
    )
    critic_widening: Integer = _setting(
        4, "Ratio of the critics' width to the actor's.", needs="crossq", ge=1, le=16
    )
    momentum: Real = _setting(0.5, "Adam's beta1.", needs="crossq", ge=0, lt=1)
    renorm_after: Integer = _setting(
        100_000,
        "Updates with plain batch norm before renorm starts.",
        needs="crossq",
        ge=0,
        le=10_000_000,
    )
    huber: bool = _setting(
        True, "Use the Huber loss, with a delta of one reward unit.", needs="dqn"
    )


class EncoderSettings(Group):
    channels: Sizes = _setting((32,) * 4, "Channels of each convolution.", needs="images")
    kernels: Sizes = _setting((3,) * 4, "Kernel size of each convolution.", needs="images")
    strides: Sizes = _setting((2, 1, 1, 1), "Stride of each convolution.", needs="images")
    features: Integer = _setting(50, "Output size of a trunk.", needs="images", ge=2, le=8192)
    shift: Integer = _setting(
        4, "Maximum random shift of a training image, in pixels.", needs="images", ge=0, le=64
    )
    contrast: Real = _setting(
        0.0, "If above 0, the gain on frame differences as the input.", needs="images", ge=0, le=100
    )
    moments: bool = _setting(
        False, "Add each channel's sum and centroid to the trunk's input.", needs="images"
    )
    shared_trunk: bool = _setting(False, "Give the actor the critics' trunk.", needs="images")


class ExplorationSettings(Group):
    kind: Literal["own", "epsilon", "epsilon-zeta", "noisy-net", "pink"] = _setting(
        "own", "Exploration while collecting. own is the learner's noise."
    )
    uniform_steps: Integer = _setting(0, "Number of initial steps with uniform actions.", ge=0)
    noise_start: Real = _setting(
        1.0, "Initial standard deviation of the action noise.", needs="drqv2", ge=0
    )
    noise_end: Real = _setting(
        0.1, "Final standard deviation of the action noise.", needs="drqv2", ge=0
    )
    noise_steps: Integer = _setting(
        500_000, "Steps over which the noise decays.", needs="drqv2", ge=1
    )
    noise_clip: Real = _setting(0.3, "Bound on the noise in the losses.", needs="drqv2", ge=0)
    epsilon_start: Real = _setting(
        1.0, "Initial probability of a random action.", needs=_EPSILON_GREEDY, ge=0, le=1
    )
    epsilon_end: Real = _setting(
        0.1, "Final probability of a random action.", needs=_EPSILON_GREEDY, ge=0, le=1
    )
    epsilon_steps: Integer = _setting(
        500_000, "Steps over which epsilon decays.", needs=_EPSILON_GREEDY, ge=1
    )
    zeta: Real = _setting(
        2.0,
        "A random action lasts d decisions, with probability proportional to 1/d^zeta.",
        needs="epsilon-zeta",
        gt=1,
    )
    noisy_collection: bool = _setting(
        True, "Collect with weight noise on. The paper's code has it off.", needs="noisy-net"
    )
    pink_steps: Integer = _setting(
        1000,
        "Decisions in a sequence of pink noise. The env's time limit sets it, if it has one.",
        needs="pink",
        ge=2,
        le=MAX_PINK_STEPS,
    )


class PersistenceSettings(Group):
    repeat: Integer = _setting(
        4, "Steps, or frame skips, that each action lasts.", needs="n-rep", ge=1, le=1000
    )
    selection_entropy: Real = _setting(
        0.5,
        "Target switch entropy, as a fraction of its maximum.",
        traced=True,
        needs="sdar",
        gt=0,
        lt=1,
    )
    selection_temperature: Real = _setting(
        1.0,
        "Initial switch temperature. 0 disables its entropy bonus.",
        needs="sdar taac",
        ge=0,
    )
    budget_use: Real = _setting(
        0.7,
        "Target switch rate in training, as a fraction of limits.switch_rate.",
        traced=True,
        needs="budget",
        gt=0,
        le=1,
    )
    entropy_per_acting_dimension: bool = _setting(
        False, "Count only acting dimensions in the action-entropy target.", needs="sdar"
    )
    enumerate_up_to: Integer = _setting(
        3, "Maximum switch count for which all masks are enumerated.", needs="sdar", ge=0, le=8
    )
    mask_samples: Integer = _setting(
        10, "Masks sampled per state when they are not enumerated.", needs="sdar", ge=2, le=256
    )
    policy_share: Real = _setting(
        1.0, "Fraction of the batch that the policy update uses.", needs="sdar", gt=0, le=1
    )
    greedy_switches: bool = _setting(
        False, "Evaluate with the likelier switch. Can freeze a dimension.", needs="sdar"
    )
    groups: Groups = _setting(
        "each", "A switch for each actuator, one for all, or JSON of named groups.", needs="sdar"
    )
    alpha: Real = _setting(1.0, "Repeat probability in a new state.", needs="snap", ge=0, le=1)
    repeats: Literal["action", "switches"] = _setting(
        "action", "Repeat the whole action, or sample each switch independently.", needs="snap"
    )
    schedule: Literal["novelty", "linear", "sigmoid"] = _setting(
        "novelty", "What determines the repeat probability.", needs="snap"
    )
    schedule_steps: Integer = _setting(
        500_000, "Steps over which a schedule decays.", needs="linear sigmoid", ge=1
    )
    counter: Literal["simhash", "quantised", "kmeans", "null"] = _setting(
        "simhash", "How states are grouped. null samples a new code each time.", needs="novelty"
    )
    bits: Integer = _setting(16, "Length of a state's code.", needs="simhash null", ge=1, le=256)
    backend: Literal["exact", "sketch"] = _setting(
        "exact",
        "Count each code exactly, or in a count-min sketch.",
        needs="simhash quantised null",
    )
    sketch_width: Integer = _setting(
        1_000_000,
        "Maximum number of buckets in a sketch's row.",
        needs="sketch",
        ge=20,
        le=8_000_000,
    )
    shadow: bool = _setting(False, "Also count exactly, only for logging.", needs="sketch")
    clusters: Integer = _setting(4096, "Number of centres.", needs="kmeans", ge=1, le=65_536)
    frozen_encoder: bool = _setting(
        False, "Count the features of the untrained encoder.", needs="image-novelty"
    )
    count: Literal["batches", "visits"] = _setting(
        "batches", "Count the states in training batches, or those visited.", needs="novelty"
    )
    longest_hold: Integer = _setting(
        20,
        "Maximum length of a hold, in steps or frame skips.",
        needs="temporl ute figar",
        ge=1,
        le=1000,
    )
    duration_epsilon: Real = _setting(
        0.1, "Minimum probability of a random duration.", needs="temporl ute figar", ge=0, le=1
    )
    tie: Real = _setting(
        0.0,
        "Select the longest hold whose value is within this fraction of the best.",
        needs="temporl ute",
        ge=0,
        le=1,
    )
    heads: Integer = _setting(10, "Size of the ensemble.", needs="ute", ge=2, le=100)
    uncertainty: Real | None = _setting(
        None, "Weight of the heads' standard deviation. If unset, a bandit selects it.", needs="ute"
    )
    durations: Sizes = _setting(
        (1, 10), "Available hold lengths, in steps or frame skips.", needs="dar"
    )
    switch_coin: Real = _setting(
        0.05,
        "The target switch entropy is that of a Bernoulli with this probability.",
        traced=True,
        needs="taac",
        gt=0,
        lt=0.5,
    )
    favour_acting: bool = _setting(False, "Act with a probability of at least 0.5.", needs="taac")
    inertia_temperature: Real = _setting(
        0.01, "Weight of the mixture's entropy.", needs="pic", ge=0
    )
    temporal_weight: Real = _setting(
        0.1, "Penalty on the action's change from step to step.", needs="caps", ge=0
    )
    spatial_weight: Real = _setting(
        0.1, "Penalty on the action's change in a perturbed state.", needs="caps", ge=0
    )
    spatial_noise: Real = _setting(
        0.05, "Standard deviation of that perturbation.", needs="caps", ge=0
    )


class LimitSettings(Group):
    """Each has one value for all actuators, or one for each. `none` means no limit."""

    switch_rate: PerActuator[Annotated[float, Field(ge=1e-4, le=1)]] = _setting(
        (), "Maximum mean fraction of steps with a change. SDAR learns to satisfy it."
    )
    min_dwell: PerActuator[Annotated[int, Field(ge=1, le=1_000_000)]] = _setting(
        (), "Minimum number of steps between changes."
    )
    deadband: PerActuator[Annotated[float, Field(ge=0)]] = _setting(
        (), "Minimum size of a change, in env units."
    )
    max_change: PerActuator[Annotated[float, Field(gt=0)]] = _setting(
        (), "Maximum change in one step, in env units."
    )
    switch_cost: PerActuator[Annotated[float, Field(ge=0, le=1e30)]] = _setting(
        (), "Subtracted from the learner's reward for each change."
    )


class InitSettings(Group):
    run: PathText = _setting(
        None, "Start from this run's last policy. Also --init-from.", min_length=1
    )
    parts: Literal["all", "selection"] = _setting(
        "all", "Load all of its networks, or only SDAR's selection policy.", needs="init"
    )
    freeze: bool = _setting(False, "Do not train the selection policy.", needs="init")


class LoopSettings(Group):
    warmup_steps: Integer = _setting(5000, "Steps before learning.", ge=0)
    warmup_actions: Literal["random", "policy"] = _setting(
        "random", "Warm up with random actions, or with the untrained policy."
    )
    warmup_redraw: Real = _setting(
        1.0,
        "Probability per warm-up step that a dimension takes a new value.",
        needs="random-warmup",
        ge=0,
        le=1,
    )
    updates_per_step: Real = _setting(
        1.0, "Critic updates per env step. May be a fraction.", gt=0, le=1000
    )
    updates_per_call: Integer = _setting(
        1, "Critic updates that are batched into one compiled call.", ge=1, le=1024
    )
    checkpoint_every: Integer = _setting(10_000, "Steps between checkpoints.", ge=1)


class ReplaySettings(Group):
    capacity: Integer = _setting(
        1_000_000,
        "Maximum row count: one per decision, and one more per episode.",
        ge=5,
        le=MAX_STEPS,
    )
    whole_windows: bool = _setting(False, "Exclude the windows that a time limit truncates.")


class EvalSettings(Group):
    every: Integer = _setting(5000, "Steps between evaluations. 0 evaluates only at the end.", ge=0)
    episodes: Integer = _setting(10, "Episodes per evaluation. 0 disables evaluation.", ge=0)
    max_steps: Integer = _setting(
        10_000, "Step limit of an evaluation episode, if the env declares no time limit.", ge=1
    )


class LogSettings(Group):
    every: Integer = _setting(1000, "Steps between rows of train.csv.", ge=1)
    tensorboard: bool = _setting(False, "Also write TensorBoard logs to the run directory.")


class Settings(Group):
    """All groups of settings."""

    task: TaskSettings = TaskSettings()
    learner: LearnerSettings = LearnerSettings()
    encoder: EncoderSettings = EncoderSettings()
    exploration: ExplorationSettings = ExplorationSettings()
    persistence: PersistenceSettings = PersistenceSettings()
    limits: LimitSettings = LimitSettings()
    init: InitSettings = InitSettings()
    loop: LoopSettings = LoopSettings()
    replay: ReplaySettings = ReplaySettings()
    eval: EvalSettings = EvalSettings()
    log: LogSettings = LogSettings()


class Job(Group):
    """The training options other than the task and the settings."""

    method: str = _setting(
        "sdar", "One of `tenuto list methods`, or FILE.py:NAME. Discrete actions default to snap."
    )
    preset: str = _setting("fast", "fast, paper, paper-matched or tiny.")
    steps: Integer = _setting(100_000, "Env steps to train for.", ge=1, le=MAX_STEPS)
    seed: Integer = _setting(0, "Seed of all the run's randomness.", ge=0)


class EvaluationOptions(Group):
    """How to evaluate a stored run."""

    episodes: Integer = _setting(20, "Number of episodes.", ge=1)
    seed: Integer = _setting(0, "Seed of the episodes.", ge=0)


class Sweep(Group):
    """The points of a trade-off."""

    rates: NonEmptyTuple[Annotated[float, Field(ge=1e-3, lt=1)]] = _setting(
        (0.05, 0.1, 0.2), "SDAR's budgets. Fixed repetition gets the same rates."
    )
    deadbands: NonEmptyTuple[Annotated[float, Field(gt=0, lt=1)]] = _setting(
        (0.1, 0.2, 0.4), "SAC's deadbands, as fractions of each actuator's range."
    )
    caps_weights: NonEmptyTuple[Annotated[float, Field(gt=0)]] = _setting(
        (0.1, 1.0), "CAPS's penalties, temporal and spatial alike."
    )


class CoverageOptions(Group):
    """How to run the grid-coverage experiment."""

    runs: Integer = _setting(30, "Runs of each policy.", ge=2, le=10_000)
    seed: Integer = _setting(0, "Seed of the walks.", ge=0)
