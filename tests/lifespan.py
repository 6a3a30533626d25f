"""The files of `fetch ixi-oasis`, rebuilt in their makers' layout from the joined table."""

import re

import pandas as pd

from multibrain_simulations import public

SITES = ["IXI_Guys", "IXI_HH", "IXI_IOP", "OASIS1"]


def upstream(data):
    """Each file's table, with the repeated IDs and the failed scan that the originals have."""
    table = pd.read_csv(data / "antsxnet_lifespan.csv")
    ixi, oasis = table[table.site.str.startswith("IXI")], table[table.site == "OASIS1"]

    def thickness(people, ids):
        sides = {"lh": "left", "rh": "right"}
        regions = people.filter(like="_thickness").rename(
            columns=lambda name: f"{sides[name[:2]]}.{re.sub('^pars', 'pars.', name[3:-10])}"
        )
        return regions.set_axis(pd.Index(ids, name="Subject")).reset_index()

    people = pd.DataFrame(
        {
            "Subject": ixi.subject.str[3:].astype(int),
            "Gender": ixi.sex.map({"M": 1, "F": 2}),
            "Age": ixi.age,
        }
    )
    doubtful = pd.DataFrame({"Subject": [219, 219], "Gender": [2, 2], "Age": [53.08, 58.07]})
    scans = thickness(ixi, ixi.subject + "-" + ixi.site.str[4:] + "-0828")
    rated = oasis[["subject", "sex", "age", "mmse", "cdr"]]
    rated = rated.set_axis(["Subject", "Gender", "Age", "MMSE", "CDR"], axis=1)
    old = thickness(oasis, oasis.subject + "_mpr_n4_anon_sbj_111")
    failed = old[:1].assign(Subject="OAS1_9999_MR1_mpr", **{"left.cuneus": 3e16})
    return {
        "IXI/ixi.csv": pd.concat([people, people[:1], doubtful]),
        "IXI/antsxnetThickness.csv": pd.concat([scans, scans[:1].assign(Subject="IXI219-Guys-1")]),
        "Oasis/oasis.csv": pd.concat([rated, rated[:1].assign(Subject="OAS1_9999_MR1")]),
        "Oasis/antsxnetThickness.csv": pd.concat([old, failed]),
    }


def serve_locally(data, monkeypatch):
    """Have `fetch` take these files in place of downloads, whose digests they cannot have."""

    def retrieve(url, sha256, name, downloads, progressbar):
        downloads.mkdir(parents=True, exist_ok=True)
        tables[url.partition("/Data/")[2]].to_csv(downloads / name, index=False)
        return downloads / name

    tables = upstream(data)
    monkeypatch.setattr(public.pooch, "retrieve", retrieve)
