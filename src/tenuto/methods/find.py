"""Resolve a method's name, a FILE.py:NAME reference or a class to a `Method`."""

from tenuto import user_code
from tenuto.errors import UsageError
from tenuto.methods.table import (
    BASE_COLLECTION_RULE,
    BASE_RULE,
    DEFAULT_LEARNERS,
    LEARNERS,
    METHODS,
    SCHEDULE_CLASS_PATH,
    Method,
    define_method,
    get_builtin_method,
)

MethodLike = str | type
_USER_RULE = BASE_RULE._replace(name="user-rule", has_networks=True)


def get_method_name(method: MethodLike) -> str:
    if isinstance(method, str):
        return method
    if not isinstance(method, type):
        raise UsageError(
            f"The method is {method!r:.60}. Pass a name such as 'sdar', or your own class itself."
        )
    return user_code.get_file_reference(method, method.__name__)


def find_method(method: MethodLike) -> Method:
    """This executes the file that `method` names, so never pass a name from a run directory."""
    name = get_method_name(method)
    if not isinstance(method, str):
        return _define_user_method(name, method)
    if user_code.is_file_reference(name):
        user_class = user_code.load_user_object(
            name, "method", "Name the class of your rule", "MyRule"
        )
        return _define_user_method(name, user_class)
    return get_builtin_method(name)


def _define_user_method(name: str, user_class: type) -> Method:
    """Copy the row of the nearest built-in base class of `user_class`."""
    for base in getattr(user_class, "__mro__", ()):
        class_path = f"{base.__module__}:{base.__name__}"
        if class_path in (BASE_RULE.class_path, BASE_COLLECTION_RULE.class_path):
            learners = _get_declared_learners(name, user_class)
            rule = _USER_RULE if class_path == BASE_RULE.class_path else BASE_RULE
            pixel_learner = "drqv2" if "drqv2" in learners else None
            method = define_method(name, "", learners, rule, pixel_learner=pixel_learner)
            return method._replace(user_class=user_class)
        if row := _find_row(class_path):
            return row._replace(name=name, user_class=user_class)
    raise UsageError(
        f"{name} is no method. Make it a subclass of Rule, CollectionRule, SAC, CrossQ, DrQV2 "
        "or DQN from tenuto.parts."
    )


def _find_row(class_path: str) -> Method | None:
    if class_path == SCHEDULE_CLASS_PATH:
        return METHODS["snap"]
    for name, learner in LEARNERS.items():
        if learner.class_path == class_path:
            return define_method(name, "", [name])
    for method in METHODS.values():
        if class_path in (method.rule_info.class_path, method.collection_rule_info.class_path):
            return method
    return None


def _get_declared_learners(name: str, user_class: type) -> tuple[str, ...]:
    learners = getattr(user_class, "learners", DEFAULT_LEARNERS)
    if not isinstance(learners, tuple) or not learners or not set(learners) <= LEARNERS.keys():
        raise UsageError(
            f"{name} has learners={learners!r:.60}. List the learners that it supports as a "
            f"tuple, out of {tuple(LEARNERS)}."
        )
    return learners
