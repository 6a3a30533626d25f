"""Download public multi-site data, and lay it out as site folders with a study file."""

import tomllib
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pooch

from multibrain_core.errors import InputError, MultibrainError
from multibrain_core.system.files import folder_name, write_whole
from multibrain_core.system.output.manifest import Destination

STUDY = """\
title = "Age from cortical thickness in {name}"
target = "age"
features = ["*_thickness"]
"""

ABIDE_SITE = """\
# The a2009s tables hold the Destrieux atlas. List them in place of the others to use it.
tables = ["participants.csv", "?h.aparc_table_*.tsv", "aseg_table.tsv"]
missing = [-9999]

[columns]
subject = "FILE_ID"
age = "AGE_AT_SCAN"
diagnosis = "DX_GROUP"
ados_severity = "ADOS_GOTHAM_SEVERITY"

[values.diagnosis]
autism = 1
control = 2

[values.sex]
M = 1
F = 2
"""

THICKEST = 10
"""Millimetres. ANTsXNet's few failed scans have values up to 3e16."""

Contents = dict[str, dict[str, str]]
"""For each site, the text of each of its files."""


def _abide(downloads: dict[str, Path]) -> Contents:
    phenotypes = _cells(downloads.pop("Phenotypic_V1_0b_preprocessed1.csv"), ",")
    columns = ["FILE_ID", "AGE_AT_SCAN", "SEX", "DX_GROUP", "ADOS_GOTHAM_SEVERITY", "FIQ"]
    tables = {name: _cells(path, "\t") for name, path in downloads.items()}
    sites = {}
    for site, people in phenotypes.query("FILE_ID != 'no_filename'").groupby("SITE_ID"):
        own = {
            name: table[table.iloc[:, 0].isin(people["FILE_ID"])] for name, table in tables.items()
        }
        sites[str(site)] = {
            "site.toml": ABIDE_SITE,
            "participants.csv": people[columns].to_csv(index=False),
            **{name: table.to_csv(sep="\t", index=False) for name, table in own.items()},
        }
    return sites


def _fcon1000(downloads: dict[str, Path]) -> Contents:
    sites = _cells(downloads["fcon1000.csv"], ",").groupby("site")
    return {str(site): {"subjects.csv": people.to_csv(index=False)} for site, people in sites}


def _ixi_oasis(downloads: dict[str, Path]) -> Contents:
    """IXI's three hospitals, of healthy adults, and OASIS-1, where a CDR above 0 is dementia."""
    ixi = pd.read_csv(downloads["ixi.csv"]).drop_duplicates(["Subject", "Gender", "Age"])
    ixi = ixi.drop_duplicates("Subject", keep=False)  # A few IDs have two people's ages.
    ixi = ixi.assign(
        Subject=ixi["Subject"].map("IXI{:03}".format), Gender=ixi["Gender"].map({1: "M", 2: "F"})
    )
    people = pd.concat([ixi, pd.read_csv(downloads["oasis.csv"])]).rename(columns=str.lower)
    people = people.rename(columns={"gender": "sex"}).dropna(subset="age")
    people["diagnosis"] = people["cdr"].gt(0).map({False: "control", True: "dementia"})
    scans = pd.concat(
        pd.read_csv(downloads[f"{name}-thickness.csv"], index_col="Subject")
        for name in ("ixi", "oasis")
    )
    scans = scans[scans.max(axis=1) < THICKEST].round(4).rename(columns=_region)
    names = scans.index.str.extract(r"^(?P<subject>IXI\d+|OAS1_\d+_MR1)(?:-(?P<hospital>\w+))?")
    table = people[["subject", "age", "sex", "diagnosis", "cdr", "mmse"]].merge(
        names.join(scans.reset_index(drop=True)), on="subject"
    )
    sites = table.groupby(("IXI_" + table.pop("hospital")).fillna("OASIS1"))
    return {str(site): {"subjects.csv": own.to_csv(index=False)} for site, own in sites}


def _region(name: str) -> str:
    """FreeSurfer's spelling of a name such as `left.pars.orbitalis`."""
    side, *words = name.split(".")
    return f"{side[0]}h_{''.join(words)}_thickness"


def _cells(path: Path, separator: str) -> pd.DataFrame:
    return pd.read_csv(path, sep=separator, dtype=str, keep_default_na=False)


class DataSet(NamedTuple):
    """A public data set: its title, its terms of use, and how its files split into sites."""

    title: str
    terms: str
    split: Callable[[dict[str, Path]], Contents]


DATA_SETS = {
    "abide": DataSet(
        "ABIDE",
        "ABIDE I (Di Martino et al. 2014), from the Preprocessed Connectomes Project, with "
        "FreeSurfer tables by T. Schäfer. Licensed CC BY-NC-SA: credit them, use it only "
        "non-commercially, and share alike.",
        _abide,
    ),
    "fcon1000": DataSet(
        "FCON1000",
        "The 1000 Functional Connectomes Project (Biswal et al. 2010), as tabulated in "
        "PCNtoolkit-demo. The table states no terms: credit both, and treat it as non-commercial.",
        _fcon1000,
    ),
    "ixi-oasis": DataSet(
        "IXI and OASIS-1",
        "IXI, licensed CC BY-SA, and OASIS-1 (Marcus et al. 2007), with ANTsXNet's cortical "
        "thickness from Tustison et al. 2021. Credit all three, share IXI's part alike, and do "
        "not try to identify anyone.",
        _ixi_oasis,
    ),
}


def fetch(name: str, folder: Path, mirror: str) -> int:
    """Write study.toml and sites/ into a folder, and return the number of sites."""
    if (folder / "sites").exists() or (folder / "study.toml").exists():
        raise InputError(f"{folder} already holds sites or a study; give a new folder.")
    pinned = tomllib.loads(files(__package__).joinpath("public_files.toml").read_text("utf-8"))
    destination = Destination(folder, "fetch")
    destination.check(["TERMS.txt"])
    paths = [_download(mirror, folder, **file) for file in pinned[name]]
    sites = DATA_SETS[name].split({path.name: path for path in paths})
    with destination.staging() as stage:
        for site, contents in sites.items():
            for file, text in contents.items():
                write_whole(stage / "sites" / folder_name(site) / file, text.encode())
        write_whole(stage / "TERMS.txt", f"{DATA_SETS[name].terms}\n".encode())
        write_whole(stage / "study.toml", STUDY.format(name=DATA_SETS[name].title).encode())
    return len(sites)


def _download(mirror: str, folder: Path, place: str, sha256: str, name: str = "") -> Path:
    url, name = f"{mirror.rstrip('/')}/{place}", name or place.rpartition("/")[2]
    if (path := folder / "downloads" / name).exists() and pooch.file_hash(path) != sha256:
        raise InputError(f"The download would overwrite your {path}; move it away.")
    try:
        return Path(pooch.retrieve(url, sha256, name, folder / "downloads", progressbar=True))
    except ValueError as error:
        raise MultibrainError(
            f"{url} is not the file that was pinned; try another mirror."
        ) from error
    except OSError as error:
        raise MultibrainError(f"Could not download {url}; check the network. ({error})") from error
