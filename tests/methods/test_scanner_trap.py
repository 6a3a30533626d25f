import pytest

from benchmarks.generated.clinical import BY_SCANNER, PAIR, clinical_study, hospitals
from benchmarks.studies import run


@pytest.mark.parametrize("severity", [0, 1])
@pytest.mark.slow
def test_a_lower_loss_from_guessing_the_scanners_rates_is_no_recommendation(severity):
    tables = hospitals(seed=1, severity=severity, years_older=0, rates=BY_SCANNER)
    results = run(clinical_study(methods=PAIR), tables).outcome.results
    assert results.methods["hierarchical"].brier < results.methods["mean"].brier
    assert results.verdict.beats_mean == bool(severity)
