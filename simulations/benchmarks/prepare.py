"""Join the files that `multibrain fetch` downloaded into the tables that the benchmarks read.

python -m benchmarks.prepare ABIDE_DOWNLOADS FCON1000_DOWNLOADS FOLDER
"""

import shutil
import sys
from pathlib import Path

import pandas as pd


def _regions(table: pd.DataFrame) -> pd.DataFrame:
    """A hemisphere's mean is nearly a combination of its regions."""
    return table.filter(regex="(?<!MeanThickness)_thickness$")


def abide(downloads: Path) -> pd.DataFrame:
    """ABIDE's downloads as one table, a row a person."""
    people = pd.read_csv(downloads / "Phenotypic_V1_0b_preprocessed1.csv", na_values=["-9999"])
    table = pd.DataFrame(
        {
            "subject": people["FILE_ID"],
            "site": people["SITE_ID"],
            "age": people["AGE_AT_SCAN"],
            "sex": people["SEX"].map({1: "M", 2: "F"}),
            "diagnosis": people["DX_GROUP"].map({1: "autism", 2: "control"}),
            "ados_severity": people["ADOS_GOTHAM_SEVERITY"],
        }
    )
    for side in ("lh", "rh"):
        half = pd.read_csv(downloads / f"{side}.aparc_table_thickness.tsv", sep="\t", index_col=0)
        table = table.join(_regions(half), on="subject", how="inner")
    return table.sort_values(["site", "subject"])


def fcon1000(downloads: Path) -> pd.DataFrame:
    """FCON1000's downloads as one table, a row a person."""
    table = pd.read_csv(downloads / "fcon1000.csv").rename(columns={"sub_id": "subject"})
    return table[["subject", "site", "age", "sex"]].join(_regions(table).round(3))


def main(abide_downloads: Path, fcon1000_downloads: Path, folder: Path) -> None:
    """Write the joined tables into a folder."""
    (folder / "abide").mkdir(parents=True)
    for destrieux in abide_downloads.glob("?h.aparc.a2009s_table_thickness.tsv"):
        shutil.copy(destrieux, folder / "abide")
    abide(abide_downloads).to_csv(folder / "abide_thickness.csv", index=False)
    fcon1000(fcon1000_downloads).to_csv(folder / "fcon1000_thickness.csv", index=False)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
