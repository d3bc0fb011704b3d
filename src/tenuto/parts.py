"""The public API for user-defined methods. See docs/own-method.md."""

from tenuto.learners.actions import Actions
from tenuto.learners.base import Backup, Features, Learner
from tenuto.learners.crossq import CrossQ
from tenuto.learners.dqn import DQN
from tenuto.learners.drqv2 import DrQV2
from tenuto.learners.sac import SAC
from tenuto.networks.mlp import MLP
from tenuto.networks.roles import Role
from tenuto.persistence.base import CollectionRule, Rule, Visit
from tenuto.persistence.hold import Decision, Hold, Mode
from tenuto.replay.window import Cut, Window, n_step_target

__all__ = [
    "DQN",
    "MLP",
    "SAC",
    "Actions",
    "Backup",
    "CollectionRule",
    "CrossQ",
    "Cut",
    "Decision",
    "DrQV2",
    "Features",
    "Hold",
    "Learner",
    "Mode",
    "Role",
    "Rule",
    "Visit",
    "Window",
    "n_step_target",
]
