"""The inputs that a preset may depend on."""

from typing import NamedTuple

from tenuto.methods.table import Method
from tenuto.settings.read import Overrides
from tenuto.tasks.spaces import Spaces


class PresetContext(NamedTuple):
    method: Method
    task: str
    spaces: Spaces
    overrides: Overrides  # validated: the method's implied settings and the user's

    @property
    def is_drqv2(self) -> bool:
        return self.overrides["learner.kind"] == "drqv2"
