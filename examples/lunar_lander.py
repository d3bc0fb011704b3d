"""Teach a lander to land while it holds its engines' settings. This is `make demo`."""

import sys

import tenuto

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 60_000
run = tenuto.train("LunarLanderContinuous-v3", "snap-sdar", steps=steps)

summary = run.evaluate().summary()
print(
    f"Return over {summary['episodes']} fresh episodes: {summary['return']:.0f} (200 is a landing)"
)
for engine, mean_hold_length in zip(("Main", "Side"), summary["apr_per_dimension"], strict=True):
    print(f"{engine} engine: a setting lasts {mean_hold_length:.1f} steps on average")
print(f"Next: {run.command('eval', '--deterministic')}")
