"""The tables that a site writes for other tools."""

import numpy as np
import pandas as pd
import pytest
from helpers import age_study, diagnosis_study, run

from multibrain_client.prediction.exports import HARMONISED, WITH_TARGET
from multibrain_client.prediction.offline import export_folder
from multibrain_client.reading import read_frame
from multibrain_core.errors import InputError
from multibrain_simulations.cohort import Cohort, generate
from multibrain_simulations.simulation import simulate

EVERYTHING = ["harmonised", "harmonised-with-target", "latent"]


@pytest.fixture(scope="module")
def tables():
    tables = generate([90, 80, 70, 30], regions=6).tables
    tables["site03"].loc[12:, "diagnosis"] = None
    tables["site03"].loc[:5, "diagnosis"] = None
    tables["site03"].loc[20, "region002_thickness"] = np.nan
    return tables


@pytest.fixture(scope="module")
def done(tables, tmp_path_factory):
    study = diagnosis_study(methods=["combat", "bayesian-cca"], export=EVERYTHING)
    return run(study, tables, tmp_path_factory.mktemp("exports"))


def read(done, name):
    return pd.read_csv(done.folder / "sites" / "site03" / name, index_col="subject")


@pytest.mark.slow
def test_harmonised_features_keep_their_units_and_their_missing_cells(done, tables):
    given, ours = tables["site03"].set_index("subject").filter(like="thick"), read(done, HARMONISED)
    pd.testing.assert_frame_equal(ours.isna(), given.isna())
    pd.testing.assert_frame_equal(ours, given, atol=0.3)


def test_the_table_that_holds_the_target_has_only_labelled_people_and_a_warning(done, tables):
    labelled = tables["site03"].dropna(subset="diagnosis").subject
    assert list(read(done, WITH_TARGET).index) == list(labelled)
    assert "would look too good" in (done.folder / "sites" / "site03" / "notes.txt").read_text()


def test_latent_coordinates_are_the_models_own_less_the_sites_effect(done, tables):
    file, ours = done.outcome.models["bayesian-cca"], read(done, "latent-bayesian-cca.csv")
    x = file.space.predictors(tables["site03"].filter(like="thick").head(5).to_numpy())
    shifts = ours.head(5) - file.fitted.model.coordinates(x)
    np.testing.assert_allclose(shifts - shifts.mean(), 0, atol=1e-9)
    assert shifts.abs().max(axis=None) > 0.1


def test_a_site_writes_the_same_tables_offline(done, tables, tmp_path):
    Cohort(tables, {}).write(tmp_path)
    for method in ("combat", "mean"):
        done.outcome.models[method].save(tmp_path / f"{method}.npz")
    export_folder(tmp_path / "combat.npz", tmp_path / "site03", tmp_path / "out")
    for name in (HARMONISED, WITH_TARGET):
        offline = pd.read_csv(tmp_path / "out" / name, index_col="subject")
        pd.testing.assert_frame_equal(offline, read(done, name))
    with pytest.raises(InputError, match="neither harmonised features nor latent"):
        export_folder(tmp_path / "mean.npz", tmp_path / "site03", tmp_path / "out")
    with pytest.raises(InputError, match="would be read as the site's data"):
        export_folder(tmp_path / "combat.npz", tmp_path / "site03", tmp_path / "site03")


@pytest.mark.slow
def test_nothing_is_written_unasked_and_an_earlier_studys_table_is_removed(tables, tmp_path):
    for export in (["harmonised"], []):
        study = age_study(methods="combat", export=export)
        simulate(study, [read_frame(t, study, site) for site, t in tables.items()], tmp_path)
        assert (tmp_path / "sites" / "site00" / HARMONISED).exists() == bool(export)


@pytest.mark.parametrize(
    ("export", "method"), [("harmonised", "combat"), ("latent", "bayesian-cca")]
)
def test_a_table_that_no_method_gives_is_refused_before_any_round(export, method):
    with pytest.raises(ValueError, match=f"add '{method}'"):
        age_study(methods="pooled", export=export)
