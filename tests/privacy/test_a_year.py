"""A year of ABIDE as a living consortium, under the default policy."""

import pandas as pd
import pytest
from consortium import Consortium
from helpers import age_study, by_site


@pytest.mark.slow
def test_each_step_takes_a_dry_run_a_run_and_one_decision_at_most(data, tmp_path):
    phenotypes = pd.read_csv(next((data / "abide").glob("Phenotypic_*.csv")), na_values=-9999)
    iq = phenotypes.set_index("FILE_ID").FIQ.drop("no_filename")
    everyone = {
        site: table.assign(iq=table.subject.map(iq))
        for site, table in by_site(data / "abide_thickness.csv").items()
    }
    tables = {site: table for site, table in everyone.items() if site != "USM"}
    tables["NYU"] = everyone["NYU"].sample(len(everyone["NYU"]) - 44, random_state=0)
    consortium = Consortium(tmp_path, tables)

    def step(study, left_out=()):
        forecast = consortium.dry_run(study)
        asked = {*forecast.refusals, *forecast.waiting}
        for name in tables.keys() - asked:  # An offer of more gradients holds up no study.
            assert {each.concern for each in consortium.ledger(name).awaiting()} <= {"GRADIENTS"}
        assert set(consortium.accept(asked)) == asked
        results = consortium.run(study)
        assert {name for name, each in results.methods.items() if each.failure} <= {*left_out}
        return asked, results

    age = age_study(release="protected")
    asked, first = step(age)
    assert not asked
    assert not step(age.replace(target="diagnosis", classes=("control", "autism")))[0]

    lacking = {site for site, table in tables.items() if table.iq.isna().any()}
    assert step(age.replace(target="iq"))[0] == lacking

    asked, again = step(age)
    assert (asked, again.methods) == (set(), first.methods)

    tables["NYU"] = everyone["NYU"]
    assert step(age)[0] == {"NYU"}

    tables["USM"] = everyone["USM"]
    asked, results = step(age)
    assert (asked, results.sites["USM"].role) == ({"USM"}, "source")
    assert results.components == first.components

    # A fourth set of people spends the last of the gradients. That asks nobody.
    del tables["KKI"]
    asked, results = step(age, left_out=["selector"])
    assert len(asked) == 1
    assert all(site.role == "source" for site in results.sites.values())
