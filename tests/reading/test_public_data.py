import pandas as pd
import pytest
from helpers import ABIDE_SITE_FILE
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal

from multibrain_client.reading import read_site, read_split
from multibrain_core.study.schema import Study

AGE = Study(target="age", features="*_thickness")
AUTISM = Study(
    release="exact",
    target="diagnosis",
    classes=["control", "autism"],
    features="*_thickness",
    covariates=["age", "sex", "ados_severity"],
)


@pytest.mark.slow
def test_untouched_abide_equals_the_joined_table(data, write):
    folder = write({"site.toml": ABIDE_SITE_FILE.format(data / "abide")})
    sites = read_split(folder, "site", AUTISM)
    assert len(sites) == 20
    for ours, joined in zip(
        sites, read_split(data / "abide_thickness.csv", "site", AUTISM), strict=True
    ):
        assert ours.site == joined.site
        assert_frame_equal(ours.features, joined.features, check_exact=True)
        assert_frame_equal(ours.covariates, joined.covariates)
        assert_series_equal(ours.target, joined.target)
    plain = pd.read_csv(data / "abide_thickness.csv", index_col=0).sort_index()
    whole = read_site(folder, AUTISM)
    assert_array_equal(whole.features, plain[whole.features.columns].replace(0, float("nan")))
    assert_array_equal(whole.target, plain.diagnosis == "autism")


def test_enigma_tables_give_freesurfers_names(data):
    names = list(read_site(data / "abide_thickness.csv", AGE).features)
    assert len(names) == 68
    for folder in [*(data / "abide_enigma").iterdir(), data / "formats/enigma"]:
        assert list(read_site(folder, AGE).features) == names


@pytest.mark.parametrize(("version", "bankssts"), [(6, 2.486), (7, 2.144)])
def test_stats_files_give_the_tables_names(data, version, bankssts):
    study = AGE.replace(features=("*_thickness", "Left-*", "eTIV"))
    features = read_site(data / f"formats/freesurfer{version}", study).features
    assert features.lh_bankssts_thickness.tolist() == [bankssts]
    tables = [data / "abide/aseg_table.tsv", data / "abide_thickness.csv"]
    names = [*read_site(tables[0], AGE.replace(features=study.features[1:])).features]
    assert set(features) == {*names, *read_site(tables[1], AGE).features}


def test_untouched_fcon1000(data):
    sites = read_split(data / "fcon1000/fcon1000.csv", "site", AGE.replace(features=("*",)))
    assert (len(sites), sum(len(site.target) for site in sites)) == (23, 1078)
    destrieux = read_site(data / "abide/lh.aparc.a2009s_table_thickness.tsv", AGE).features
    assert {*destrieux, "left_thalamus", "etiv"} <= set(sites[0].features)


def test_travelling_heads_count_once(data, write):
    toml = f"""tables = '{data / "travelling_heads"}'
        [columns]
        session = "timepoint"
        scanner = "scanner_typeloc" """
    records = read_site(write({"site.toml": toml}), AGE.replace(features=("T1w_snr_*",)))
    assert len(records.target) == len(records.scanners) == 20
    assert records.scanners["sub_03286"] == "not1ach"
