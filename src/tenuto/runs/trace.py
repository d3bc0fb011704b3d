"""`episode.json`: the first steps of the first episode of the latest evaluation."""

from tenuto.settings.schema import FrozenModel

TRACE_STEPS = 200


class Trace(FrozenModel):
    """A row per env step and a column per action dimension."""

    step: int  # the training step of the evaluation
    actions: list[list[float]]  # in [-1, 1], or the index of a choice
    acted: list[list[bool]]
