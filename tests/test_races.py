"""The ratios that the speed benchmark reports."""

import pytest

from benchmarks.races import format_speedup


def make_runs(*seconds, reached=True):
    return [{"seconds": duration, "reached": reached} for duration in seconds]


@pytest.mark.parametrize(
    ("seed_count", "peer_runs", "expected"),
    [
        (3, make_runs(20, 30, 70), "3.0×"),
        (3, make_runs(20, 30) + make_runs(70, reached=False), "3.0×"),
        (3, make_runs(20) + make_runs(30, 70, reached=False), ">3.0×"),
        (3, make_runs(50, 60, reached=False), ">5.0×"),
        (9, make_runs(50, 60, 70, 80, 90, reached=False), ">5.0×"),
    ],
)
def test_timed_out_and_skipped_seeds_give_a_lower_bound(seed_count, peer_runs, expected):
    assert format_speedup(make_runs(*[10] * seed_count), peer_runs) == expected
