"""The table of built-in methods. One row declares a method, and importing it loads no JAX."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tenuto.errors import UsageError, unknown_name_error
from tenuto.settings.read import Overrides
from tenuto.settings.requirements import ENABLE_HINTS, get_active_parts, reject_unused_settings
from tenuto.settings.schema import Settings
from tenuto.tasks.groups import get_group_members
from tenuto.tasks.limits import get_min_hold_steps, resolve_budget, resolve_limits
from tenuto.tasks.spaces import Spaces

# The last two kinds of task may have state or image observations.
KINDS = STATES, IMAGES, DISCRETE, POSITIONS = (
    "continuous actions and states",
    "continuous actions and images",
    "discrete actions",
    "MultiBinary or MultiDiscrete actions",
)


class LearnerInfo(NamedTuple):
    class_path: str  # a string, so that a run imports only the classes that it uses
    task_kinds: tuple[str, ...]


class RuleInfo(NamedTuple):
    name: str | None  # as in `needs` of the settings that the rule reads
    class_path: str
    has_networks: bool = False  # if True, there is a policy step even without an actor


LEARNERS = {
    "sac": LearnerInfo("tenuto.learners.sac:SAC", (STATES, IMAGES)),
    "crossq": LearnerInfo("tenuto.learners.crossq:CrossQ", (STATES,)),
    "drqv2": LearnerInfo("tenuto.learners.drqv2:DrQV2", (STATES, IMAGES)),
    "dqn": LearnerInfo("tenuto.learners.dqn:DQN", (DISCRETE,)),
    "categorical": LearnerInfo("tenuto.learners.categorical:Categorical", (POSITIONS,)),
}
BASE_RULE = RuleInfo(None, "tenuto.persistence.base:Rule")
BASE_COLLECTION_RULE = RuleInfo(None, "tenuto.persistence.base:CollectionRule")
SCHEDULE_CLASS_PATH = "tenuto.persistence.schedule:Schedule"  # SNAP without a novelty counter


def get_task_kind(spaces: Spaces) -> str:
    if spaces.counts:
        return DISCRETE if spaces.choices else POSITIONS
    return IMAGES if spaces.image else STATES


class Method(NamedTuple):
    """A method's parts. Its default learner is None for a kind of task that it does not support."""

    name: str
    learner: str | None
    rule: str | None
    collection_rule: str | None
    summary: str
    pixel_learner: str | None
    exploration: str
    discrete_learner: str | None
    position_learner: str | None
    learners: tuple[str, ...]  # the valid values of `learner.kind`
    rule_info: RuleInfo
    collection_rule_info: RuleInfo
    user_class: type | None = None  # replaces the part that it subclasses

    def to_json(self) -> dict[str, Any]:
        internal_fields = ("rule_info", "collection_rule_info", "user_class")
        return {name: x for name, x in self._asdict().items() if name not in internal_fields}

    def uses_rule(self, rule: str) -> bool:
        return rule in (self.rule, self.collection_rule)

    def get_default_learner(self, task_kind: str) -> str | None:
        return {
            STATES: self.learner,
            IMAGES: self.pixel_learner,
            DISCRETE: self.discrete_learner,
            POSITIONS: self.position_learner,
        }[task_kind]

    def get_learners(self, task_kind: str) -> list[str]:
        """Return the learners that support `task_kind`, with the default first."""
        names = (name for name in self.learners if task_kind in LEARNERS[name].task_kinds)
        return sorted(names, key=lambda name: name != self.get_default_learner(task_kind))

    def get_implied_settings(self, spaces: Spaces) -> Overrides:
        """Return the settings that follow from the method's name."""
        task_kind = get_task_kind(spaces)
        if (learner := self.get_default_learner(task_kind)) is None:
            supported = ", or ".join(kind for kind in KINDS if self.get_default_learner(kind))
            raise UsageError(
                f"The method {self.name} needs {supported}, and this task has {task_kind}. "
                f"These methods fit: {_format_compatible_methods(task_kind)}."
            )
        values = {"learner.kind": learner, "exploration.kind": self.exploration}
        if self.rule and self.uses_rule("snap"):
            values["persistence.repeats"] = "switches"
        return values

    def validate_settings(self, settings: Settings, spaces: Spaces, overrides: Overrides) -> None:
        """Reject incompatible parts, and `overrides` that are unused or contradict the method."""
        learner, exploration = settings.learner.kind, settings.exploration.kind
        task_kind = get_task_kind(spaces)
        if learner not in (valid_learners := self.get_learners(task_kind)):
            advice = "Remove the setting."
            if task_kind in LEARNERS[learner].task_kinds:
                alternatives = _format_compatible_methods(task_kind, learner)
                advice = f"Use the method {learner}, or any of these: {alternatives}."
            raise UsageError(
                f"With {task_kind}, the method {self.name} takes learner.kind "
                f"{' or '.join(valid_learners)}, not {learner}. {advice}"
            )
        if self.exploration not in ("own", exploration):
            raise UsageError(
                f"The method {self.name} sets exploration.kind={self.exploration}, so "
                f"exploration.kind cannot be {exploration}. Use the method {learner} with it."
            )
        if exploration == "pink" and spaces.counts:
            raise UsageError(
                "Pink noise needs continuous actions. For discrete ones, set exploration.kind to "
                "epsilon-zeta, which is also correlated over time."
            )
        resolve_limits(settings, spaces)
        get_group_members(settings.persistence.groups, spaces.action_size)
        if (budget := resolve_budget(settings, spaces.action_size)) and not self.uses_rule("sdar"):
            dwell = " ".join(str(get_min_hold_steps(rate)) for rate in budget)
            advice = "Use sdar, or hold" if METHODS["sdar"].get_learners(task_kind) else "Hold"
            raise UsageError(
                f"The method {self.name} cannot learn to keep to limits.switch_rate. {advice} "
                f"each value that long with limits.min_dwell {dwell}, which every method takes."
            )
        active_parts = self.get_active_parts(settings, spaces)
        reject_unused_settings(overrides, active_parts, self.name, get_enable_hints())

    def get_active_parts(self, settings: Settings, spaces: Spaces) -> set[str]:
        parts = {rule for rule in (self.rule, self.collection_rule) if rule}
        if settings.learner.kind != "dqn" or self.rule_info.has_networks:
            parts.add("policy-step")
        return get_active_parts(parts, settings, has_images=bool(spaces.image))


def define_method(
    name: str,
    summary: str,
    learners: Sequence[str],
    rule: RuleInfo = BASE_RULE,
    collection_rule: RuleInfo = BASE_COLLECTION_RULE,
    *,
    pixel_learner: str | None = None,
    exploration: str = "own",
) -> Method:
    """A task defaults to the first of `learners` that supports it, or to `pixel_learner`."""

    def find_learner(task_kind: str) -> str | None:
        return next((x for x in learners if task_kind in LEARNERS[x].task_kinds), None)

    return Method(
        name=name,
        learner=find_learner(STATES),
        rule=rule.name,
        collection_rule=collection_rule.name,
        summary=summary,
        pixel_learner=pixel_learner or find_learner(IMAGES),
        exploration=exploration,
        discrete_learner=find_learner(DISCRETE),
        position_learner=find_learner(POSITIONS),
        learners=tuple(learners),
        rule_info=rule,
        collection_rule_info=collection_rule,
    )


DEFAULT_LEARNERS = ("sac", "crossq", "drqv2", "dqn")
_ACTOR_LEARNERS = ("sac", "crossq", "drqv2", "categorical")
_SDAR = RuleInfo("sdar", "tenuto.persistence.sdar:SDAR", has_networks=True)
_SNAP = RuleInfo("snap", "tenuto.persistence.snap:SNAP")
_ROWS = (
    define_method("sac", "Soft Actor-Critic: a fresh action on every step.", ["sac"]),
    define_method("crossq", "SAC with batch renorm in place of target networks.", ["crossq"]),
    define_method("drqv2", "A deterministic actor with scheduled noise.", ["drqv2"]),
    define_method("dqn", "Double DQN.", ["dqn"]),
    define_method("sdar", "Learns to act or repeat, per dimension.", _ACTOR_LEARNERS, _SDAR),
    define_method(
        "snap",
        "Repeats in novel states, while collecting.",
        DEFAULT_LEARNERS,
        collection_rule=_SNAP,
        pixel_learner="drqv2",
    ),
    define_method(
        "snap-sdar", "SDAR that holds more in novel states.", _ACTOR_LEARNERS, _SDAR, _SNAP
    ),
    define_method(
        "n-rep",
        "Holds every action for N steps.",
        [*DEFAULT_LEARNERS, "categorical"],
        RuleInfo("n-rep", "tenuto.persistence.n_rep:NRep"),
        pixel_learner="drqv2",
    ),
    define_method(
        "temporl",
        "Learns how long to hold an action.",
        ["sac", "drqv2", "dqn"],
        RuleInfo("temporl", "tenuto.persistence.temporl:TempoRL", has_networks=True),
        pixel_learner="drqv2",
    ),
    define_method(
        "ute",
        "TempoRL that weighs its uncertainty.",
        ["sac", "drqv2", "dqn"],
        RuleInfo("ute", "tenuto.persistence.ute:UTE", has_networks=True),
        pixel_learner="drqv2",
    ),
    define_method(
        "taac",
        "Acts if the critic prefers that to repeating.",
        ["sac"],
        RuleInfo("taac", "tenuto.persistence.taac:TAAC"),
    ),
    define_method(
        "dar",
        "Chooses among pairs of an action and a duration.",
        ["dqn"],
        RuleInfo("dar", "tenuto.persistence.dar:DAR"),
    ),
    define_method(
        "figar",
        "The actor also gives a duration.",
        ["drqv2"],
        RuleInfo("figar", "tenuto.persistence.figar:FiGAR"),
    ),
    define_method(
        "pic",
        "A learned inertia keeps the last choice.",
        ["dqn"],
        RuleInfo("pic", "tenuto.persistence.pic:PIC", has_networks=True),
    ),
    define_method(
        "ez-greedy",
        "Holds random actions for heavy-tailed times, while collecting.",
        DEFAULT_LEARNERS,
        pixel_learner="drqv2",
        exploration="epsilon-zeta",
    ),
    define_method("pink", "Collects with noise that changes slowly.", ["sac"], exploration="pink"),
    define_method(
        "caps",
        "Never holds, but penalises changes of the action.",
        ["sac"],
        RuleInfo("caps", "tenuto.persistence.caps:CAPS"),
    ),
)
METHODS = {method.name: method for method in _ROWS}


def list_methods() -> list[Method]:
    """Return every built-in method, with its parts."""
    return list(METHODS.values())


def get_builtin_method(name: str) -> Method:
    if name not in METHODS:
        advice = f"Choose from: {', '.join(METHODS)}. Or give your own as FILE.py:NAME."
        raise unknown_name_error("method", name, METHODS, advice)
    return METHODS[name]


def get_default_method(spaces: Spaces) -> Method:
    return METHODS["snap" if spaces.choices else "sdar"]


def get_enable_hints() -> dict[str, str]:
    """Return, for each part that a setting may need, the advice on how to enable it."""
    hints = {name: f"use the learner {name}" for name in LEARNERS}
    for method in METHODS.values():
        for rule in filter(None, (method.rule, method.collection_rule)):
            names = [other.name for other in METHODS.values() if other.uses_rule(rule)]
            hints[rule] = f"use the method {' or '.join(names)}"
    return hints | ENABLE_HINTS


def _format_compatible_methods(task_kind: str, learner: str | None = None) -> str:
    return ", ".join(
        name
        for name, method in METHODS.items()
        if method.get_default_learner(task_kind)
        and name != learner
        and (learner is None or learner in method.learners)
    )
