"""`run.json` stores the warnings of its run."""

import pytest
from fake_envs import Factory, RecordingEnv

import tenuto


class UnseededEnv(RecordingEnv):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=None)


def get_messages(caught):
    return tuple(str(each.message) for each in caught if each.category is tenuto.RunWarning)


def test_warnings_are_stored_until_they_no_longer_apply(train):
    factory = Factory(UnseededEnv, length=None)
    with pytest.warns(tenuto.RunWarning) as caught:
        run = train(factory, steps=10, settings={"eval.max_steps": 5})
    cut_warning, untrained_warning = run.record.warnings
    assert run.record.warnings == get_messages(caught)
    assert "no time limit" in cut_warning
    assert "untrained" in untrained_warning

    with pytest.warns(tenuto.RunWarning) as caught:
        run = tenuto.resume(run.path, 60, task=factory, progress=False)
    restore_warning = get_messages(caught)[0]
    assert "could not be restored" in restore_warning
    assert run.record.warnings == (cut_warning, restore_warning)
