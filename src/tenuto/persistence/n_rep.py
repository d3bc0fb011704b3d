"""N-Rep: hold every action for N steps, in evaluation too."""

from typing import Self

import equinox as eqx
import numpy as np

from tenuto.learners.base import Learner
from tenuto.persistence.base import Rule
from tenuto.settings.schema import Settings


class NRep(Rule):
    """The buffer stores single steps, so a hold's rewards are discounted per step."""

    repeat: int = eqx.field(static=True)

    @classmethod
    def build(cls, settings: Settings, learner: Learner, rng: np.random.Generator) -> Self:
        return cls(settings.persistence.repeat)

    @property
    def period(self) -> int:
        return self.repeat
