import pandas as pd
from helpers import multibrain
from lifespan import SITES, serve_locally


def test_ixi_and_oasis_are_laid_out_as_the_joined_table(data, tmp_path, monkeypatch):
    serve_locally(data, monkeypatch)
    said = multibrain("fetch", "ixi-oasis", tmp_path)
    assert "Marcus" in said
    assert "Wrote 4 sites" in said
    joined = pd.read_csv(data / "antsxnet_lifespan.csv")
    for site in SITES:
        expected = joined[joined.site == site].drop(columns="site").reset_index(drop=True)
        found = pd.read_csv(tmp_path / "sites" / site / "subjects.csv")
        pd.testing.assert_frame_equal(found, expected)
