"""Fifty SIGKILLs at random moments, each followed by the same command."""

from jc_pipeline_tests.benchmarks.measure import Figure
from jc_pipeline_tests.pipeline import kills

STAGES = {
    "import": (kills.during_import, 15),
    "runs": (kills.during_runs, 15),
    "shadowing": (kills.during_shadowing, 8),
    "scans": (kills.during_scans, 12),
}


def run(folder, quick):
    for stage, (disturb, times) in STAGES.items():
        outcome = disturb(folder / stage, 2 if quick else times)
        beside = (
            f"at most {outcome.most_repeats} calls repeated after one kill, with {kills.IN_FLIGHT} allowed in flight"
        )
        yield Figure(
            f"{outcome.kills} kills during {stage}: tables unlike an undisturbed run's",
            outcome.differing_tables,
            "",
            beside,
        )
