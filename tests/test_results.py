"""docs/results.md, and the curves and studies behind it."""

import numpy as np
import pytest
from scipy import stats
from support import ROOT

from benchmarks.results.claims import (
    CLAIMS,
    FAILS,
    HOLDS,
    NOT_RUN,
    UNDECIDED,
    Claim,
    estimate_difference,
)
from benchmarks.results.page import render_page
from benchmarks.results.sets import RESULT_SETS, RESULTS_DIRECTORY
from tenuto.analysis.report import Report
from tenuto.analysis.sources.series import ReportData, Series


def test_page_matches_stored_curves():
    page = (ROOT / "docs/results.md").read_text("utf-8")
    assert render_page(page) == page, "Run `make results`."
    assert sum(path.stat().st_size for path in RESULTS_DIRECTORY.glob("*.csv")) < 2_000_000


def test_claims_name_existing_arms():
    for claim in (claim for claims in CLAIMS.values() for claim in claims):
        assert {*claim.higher, *claim.lower} <= {*RESULT_SETS[claim.result_set].arms}, claim.text


def test_an_arm_is_planned_only_on_the_tasks_of_its_own_study():
    switches, methods = RESULT_SETS["switches"], RESULT_SETS["methods"]
    assert switches.get_planned_tasks("sdar, a switch per leg") == {"BipedalWalker-v3"}
    assert switches.get_planned_tasks("sdar") == {*switches.tasks}
    assert methods.get_planned_tasks("taac") - methods.get_planned_tasks("n-rep") == {"Humanoid-v5"}


def test_difference_on_one_task_has_welch_interval():
    first, second = np.array([1.0, 2, 4, 8]), np.array([0.5, 0.1, 0.9])
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert estimate_difference([(first, second)]) == pytest.approx((3.25, *expected))


@pytest.mark.parametrize(
    ("lower", "is_equivalence", "verdict", "worst_arm"),
    [
        (("low",), False, HOLDS, "low"),
        (("low", "same"), False, UNDECIDED, "same"),
        (("low", "high", "same"), False, FAILS, "high"),
        (("low", "absent"), False, NOT_RUN, ""),
        (("same",), True, HOLDS, "same"),
        (("same", "low"), True, FAILS, "low"),
    ],
)
def test_a_claim_is_judged_by_its_worst_pair(lower, is_equivalence, verdict, worst_arm):
    means = {"ours": 50, "low": 10, "same": 50.5, "high": 100}
    runs = [
        Series("T", arm, str(seed), "", np.ones(1), {"return": np.array([mean + seed])})
        for arm, mean in means.items()
        for seed in range(3)
    ]
    report = Report(ReportData(runs, random={"T": 0}))
    result = Claim("", "", "auc", ("ours",), lower, is_equivalence).judge(report)
    assert (result.verdict, result.pair[1]) == (verdict, worst_arm)
