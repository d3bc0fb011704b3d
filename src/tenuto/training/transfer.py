"""Starting a policy from another run's."""

from tenuto.agent.layout import Policy, PolicyLayout
from tenuto.errors import UsageError
from tenuto.runs.arrays import from_arrays, to_arrays
from tenuto.runs.directory import RunDirectory
from tenuto.settings.schema import InitSettings

# Prefixes of the arrays' names. A selection policy needs its inputs scaled as it learned them.
_INHERITED_PREFIXES = {"all": ("",), "selection": ("rule.", "learner.normalizer.")}
_BUDGET_PREFIX = "rule.budget."  # the multipliers belong to a run's own limits


def inherit_policy(policy: Policy, source: RunDirectory, init: InitSettings) -> Policy:
    layout = PolicyLayout.from_policy(policy)
    state = layout.split(policy)
    initial, stored = to_arrays(state.get_variables()), source.checkpoint.load_policy(best=False)[0]
    expected, inherited = (
        {
            name: array
            for name, array in arrays.items()
            if name.startswith(_INHERITED_PREFIXES[init.parts]) and _BUDGET_PREFIX not in name
        }
        for arrays in (initial, stored)
    )
    shared = expected.keys() & inherited.keys()
    for name in sorted(expected.keys() | inherited.keys()):
        if name not in shared or expected[name].shape != inherited[name].shape:
            raise UsageError(
                f"Cannot start from {source.path}. Its networks differ from this run's in {name}. "
                "Give both the same method, exploration.kind and kinds of limits."
            )
    variables = from_arrays(state.get_variables(), initial | inherited, source.checkpoint.path)
    return layout.combine(state.replace_variables(variables))
