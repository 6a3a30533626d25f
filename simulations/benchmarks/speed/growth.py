"""How a study's time grows with people and with sites, and what secure aggregation adds."""

from benchmarks.studies import Tables, public, row, run, study_of
from multibrain_core.privacy.policy import Policy
from multibrain_core.study.schema import Study
from multibrain_simulations.cohort import generate

REPEATS = 5


def compare(label: str, study: Study, *cases: tuple[Tables, Policy]) -> None:
    """The best of a few runs of each case, taken in turns so that both meet the same load."""
    times = [[run(study, *case).seconds for case in cases] for _ in range(REPEATS)]
    before, after = map(min, zip(*times, strict=True))
    row(label, before, after, after / before)


def cohort(sites: int, people: int) -> tuple[Tables, Policy]:
    """A generated cohort of this size, under the default policy."""
    return generate([people] * sites, regions=30).tables, Policy()


if __name__ == "__main__":
    row("change", "seconds before", "seconds after", "ratio")
    compare("6 sites, 60 to 600 people each", study_of("age"), cohort(6, 60), cohort(6, 600))
    for method in ("pooled", "hierarchical"):
        study = study_of("age", methods=method)
        compare(f"6 to 60 sites, {method}", study, cohort(6, 60), cohort(60, 60))
    abide = public("abide")
    compare(
        "ABIDE, secure aggregation off to on",
        study_of("age"),
        (abide, Policy(secure_aggregation=False)),
        (abide, Policy()),
    )
