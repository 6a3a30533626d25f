"""Time and memory of a study of `hierarchical` with 50,000 people, beside one of `pooled`.

python -m benchmarks.speed.hierarchical
"""

import resource

from benchmarks.studies import row, run, study_of
from multibrain_simulations.cohort import generate

SITES, REGIONS = 5, 68

if __name__ == "__main__":
    row("people", "pooled, s", "hierarchical, s", "peak so far, MB")
    for people in (5000, 50_000):
        tables = generate([people // SITES] * SITES, regions=REGIONS).tables
        seconds = [
            run(study_of("age", methods=[method]), tables).seconds
            for method in ("pooled", "hierarchical")
        ]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        row(people, *seconds, peak)
