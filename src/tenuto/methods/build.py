"""Build a method's networks and rules from its row in the table."""

from pkgutil import resolve_name
from typing import Any

from tenuto.agent.actor import FrozenPolicy
from tenuto.agent.layout import Policy, PolicyLayout
from tenuto.agent.state import PolicySpec
from tenuto.learners.actions import Actions
from tenuto.learners.base import Learner
from tenuto.methods.table import LEARNERS, SCHEDULE_CLASS_PATH, Method
from tenuto.persistence.base import CollectionRule, Rule
from tenuto.seeds import Stream, make_generator
from tenuto.settings.schema import Settings
from tenuto.tasks.spaces import Spaces


def _load_class(method: Method, base_class: type, class_path: str) -> Any:
    if method.user_class and issubclass(method.user_class, base_class):
        return method.user_class
    return resolve_name(class_path)


def build_policy(method: Method, settings: Settings, spaces: Spaces, seed: int) -> Policy:
    rng = make_generator(seed, Stream.NETWORKS)
    rule_class = _load_class(method, Rule, method.rule_info.class_path)
    learner_class = _load_class(method, Learner, LEARNERS[settings.learner.kind].class_path)
    env_actions = Actions.from_spaces(spaces, settings)
    actions = rule_class.learner_actions(settings, env_actions)
    action_width = env_actions.width if env_actions.positions else env_actions.size
    learner = learner_class(settings, spaces, actions, rule_class.context_size(action_width), rng)
    return Policy(learner, rule_class.build(settings, learner, rng))


def build_collection_rule(
    method: Method, settings: Settings, policy: Policy, seed: int, steps: int
) -> CollectionRule:
    class_path = method.collection_rule_info.class_path
    if method.uses_rule("snap") and settings.persistence.schedule != "novelty":
        class_path = SCHEDULE_CLASS_PATH
    rng = make_generator(seed, Stream.COLLECTION_RULE)
    return _load_class(method, CollectionRule, class_path).build(
        settings, policy.learner, steps, rng
    )


def freeze_policy(policy: Policy, settings: Settings, spaces: Spaces) -> FrozenPolicy:
    task, layout = settings.task, PolicyLayout.from_policy(policy)
    has_frame_history = spaces.image and task.frame_stack > 1
    spec = PolicySpec(
        layout=layout,
        actions=policy.learner.env_actions,
        period=policy.rule.period,
        note_size=policy.rule.note_size,
        frame_skip=task.frame_skip,
        frame_history_shape=(task.frame_stack - 1, *spaces.stored_shape)
        if has_frame_history
        else None,
    )
    return FrozenPolicy(spec, layout.split(policy))
