import pytest
from hypothesis import given
from hypothesis import strategies as st

from multibrain_core.study.column_names import canonical_column, canonical_level, matches


@pytest.mark.parametrize(
    "spellings",
    [
        ("lh_g_and_s_subcentral_area", "lh_G&S_subcentral_area", "lh_G_and_S_subcentral_area"),
        ("left_thalamus", "Left-Thalamus-Proper", "Left-Thalamus", "Left.Thalamus", "Lthal"),
        ("lh_cuneus_thickness", "L_cuneus_thickavg", " LH Cuneus Thickness "),
        ("rh_insula_area", "R_insula_surfavg"),
        ("etiv", "eTIV", "ICV", "IntraCranialVol", "EstimatedTotalIntraCranialVol"),
        ("3rd_ventricle", "3rd-Ventricle", "X3rd.Ventricle"),
    ],
)
def test_spellings_of_one_region(spellings):
    assert set(map(canonical_column, spellings)) == {spellings[0]}


@pytest.mark.parametrize("pair", [("x_-4", "x_4"), ("Lthal", "Rthal"), ("f1.5", "f1_5")])
def test_different_columns_stay_apart(pair):
    assert canonical_column(pair[0]) != canonical_column(pair[1])


@given(st.lists(st.sampled_from([*"Lr_-. &1", "thickavg", "Thalamus", "ICV"])).map("".join))
def test_a_canonical_name_is_its_own(name):
    assert canonical_column(canonical_column(name)) == canonical_column(name)


def test_patterns_match_either_spelling():
    assert matches("L_cuneus_thickavg", "lh_*_thickness")
    assert matches("lh_cuneus_thickness", "*_thickavg")
    assert matches("left_thalamus", "Left-*")
    assert matches("roi_7", "ROI-[0-9]")
    assert not matches("lh_cuneus_thicknessstd", "*_thickness")


def test_levels():
    assert set(map(canonical_level, ["m", " M", "M.", "\uff2d"])) == {"m"}
    assert set(map(canonical_level, ["1", "01", "1.0", "1,0", "+1"])) == {"1"}
    assert canonical_level("Te\u0301moin") == "témoin"
    assert canonical_level("A+") != canonical_level("A-")
