import pandas as pd

from benchmarks import prepare


def test_the_published_files_join_into_the_tables_behind_the_figures(data, tmp_path):
    prepare.main(data / "abide", data / "fcon1000", tmp_path)
    for name in ("abide_thickness.csv", "fcon1000_thickness.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / name), pd.read_csv(data / name))
    assert len(list((tmp_path / "abide").iterdir())) == 2
