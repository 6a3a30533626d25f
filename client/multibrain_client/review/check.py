"""What a study would use and release at a site, worked out before the site joins it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from multibrain_client.disclosure.contributing import ContributingSet
from multibrain_client.disclosure.history.auditor import Auditor
from multibrain_client.disclosure.history.exposure import Exposure, sentences
from multibrain_client.disclosure.history.ledger import Ledger
from multibrain_client.disclosure.protection.guard import Guard
from multibrain_client.disclosure.secret import Secret
from multibrain_client.pages import render
from multibrain_client.prediction.outputs import reading_notes
from multibrain_client.reading.frozen import STATE, frozen_name, read_for_study
from multibrain_client.review.protection import balance, promise
from multibrain_core.errors import listed
from multibrain_core.privacy.identifying_columns import has_outlier, is_flat
from multibrain_core.privacy.refusal import RefusedError
from multibrain_core.statistics.base import Reach, Stage
from multibrain_core.statistics.catalogue import DESCRIPTIONS, STATISTICS
from multibrain_core.study.schema import Study

READABLE = {
    Reach.SITE: "Would leave unmasked, readable for this site",
    Reach.GROUP: "Would leave masked, readable only as a total over the site's group",
    Reach.SOURCES: "Would leave masked, readable only as a total over all groups or all but one",
    Reach.EVERYONE: "Would leave masked, readable only as a total over all groups",
}


@dataclass(frozen=True)
class Check:
    """What `multibrain check` found, as lines under headings."""

    site: str
    sections: dict[str, list[str]]
    exposures: tuple[Exposure, ...]
    """What the operator would have to accept, as far as this site alone can tell."""

    def page(self) -> str:
        return render("check.html", check=self)


def check_study(study: Study, folder: Path, name: str | None = None) -> Check:
    """Work out what a study would use and release at a site. Nothing there changes."""
    name = name or folder.resolve().name
    members = ContributingSet.of(study, read_for_study(folder, study, name))
    ledger = Ledger(folder / STATE)
    released = ledger.path.exists()
    # A site that has released nothing may have no secret yet, and must not get one from a check.
    secret = Secret.kept_in(folder / STATE / "secret") if released else Secret(b"")
    exposed = Auditor(members, secret, ledger).exposed() if released else ()
    sections = {
        "The study": [
            *filter(None, [study.title]),
            f"It would {study.purpose}.",
            _coordinator(study),
        ],
        "Protection": list(_protection(members, ledger, secret)),
        "People": list(_people(members, frozen_name(folder))),
        "Columns": list(_columns(members)),
        **_releases(members),
        "Earlier studies": list(_ledger(released, exposed)),
    }
    return Check(name, sections, exposed)


def _protection(members: ContributingSet, ledger: Ledger, secret: Secret) -> Iterator[str]:
    study, policy = members.study, members.records.policy
    yield from promise(study, policy)
    if study.protected:
        yield from balance(ledger.entries(releases=False), policy)
    try:
        Guard(members, secret, "", ledger).admit()
    except RefusedError as refused:
        yield f"This site would refuse: {refused}."


def _coordinator(study: Study) -> str:
    if study.coordinator:
        return f"Site {study.coordinator!r} also coordinates, so its people hide nobody in a total."
    return (
        "It assumes that the coordinator has no site in the study. If it has, do not approve "
        "until it has named that site with `multibrain coordinator own-site`."
    )


def _people(members: ContributingSet, frozen: str | None) -> Iterator[str]:
    records = members.records
    everyone, minimum = len(members.rows), records.policy.min_subjects
    if frozen:
        yield f"The data are those frozen as {frozen!r}."
    if members.study.terms:
        contributing = len(members) if members.labelled else f"Fewer than {minimum}"
        yield f"{contributing} of {everyone} people have every term's value, as a contributor must."
    elif members.labelled:
        yield f"{len(members)} of {everyone} people have a label, and would be learned from."
    elif len(members):
        yield (
            f"Fewer than {minimum} of the {everyone} people have a label, so no label would be "
            "learned from. The models would adapt to this site and predict here."
        )
    else:
        yield f"With fewer than {minimum} people, this site would only get predictions."
    yield f"Every released number would rest on at least {minimum} people."
    yield from (f"Not contributing ({why}): {n}." for why, n in members.left_out().items() if n)
    yield from reading_notes(records)


def _columns(members: ContributingSet) -> Iterator[str]:
    records, study = members.records, members.study
    names = records.features.columns
    if records.scans:
        mask = ", inside the study's mask" if study.mask else ""
        yield f"An image of {records.scans.geometry} for each person{mask}."
    else:
        yield f"{len(names)} features: {listed(names, most=8)}."
    if study.extras:
        role = "The terms' columns" if study.terms else "Covariates and confounds"
        yield f"{role}: {listed(study.extras, most=20)}."
    yield "No other column of the site's files is used."
    if not members.labelled or records.scans:
        return
    own = records.features[members.rows]
    values = own.fillna(own.mean()).fillna(0).to_numpy()
    if (flat := is_flat(values, records.policy.a_few(len(values)))).any():
        yield f"Set aside, as constant in all but a few people here: {listed(names[flat], 20)}."
    if (outlying := has_outlier(values, len(values))).any():
        yield (
            "Set aside unless the group is large enough to hide one person's extreme value: "
            f"{listed(names[outlying], 20)}."
        )


def _releases(members: ContributingSet) -> dict[str, list[str]]:
    releases: dict[Reach, list[str]] = {reach: [] for reach in Reach}
    releases[Reach.SITE].append("The site's name, its policy and its public key.")
    if len(members):
        releases[Reach.SITE] += [
            "The number of people, and the site groups of earlier studies.",
            "The columns' names, atlas and rough sizes, and the processing in site.toml.",
            *(
                ["The format, size and position of the images' grid."]
                if members.study.voxelwise
                else []
            ),
            f"Counts by {'class, ' if members.concealed.study.classes else ''}scanner and reason "
            "for leaving out, and the names of levels, where each has enough people.",
        ]
    for statistic in STATISTICS if len(members) else ():
        if statistic.serves(members.study) and (members.labelled or statistic.takes_target_site):
            when = (
                " Only if the features must be reduced."
                if statistic.stage is Stage.REDUCING
                else ""
            )
            if members.study.protected and statistic.target_optional:
                when += " Without the target."
            releases[statistic.reach].append(DESCRIPTIONS[statistic.name()] + when)
    if releases[Reach.GROUP]:
        releases[Reach.GROUP].append("If the site is a group by itself, these totals are its own.")
    return {READABLE[reach]: lines for reach, lines in releases.items() if lines}


def _ledger(released: bool, exposed: tuple[Exposure, ...]) -> Iterator[str]:
    if exposed:
        yield from (f"The ledger would refuse. {each}" for each in sentences(exposed))
        yield (
            "Either go back to the data of the earlier study (`multibrain site freeze` selects a "
            "frozen copy), or accept this: in approving the study, or with `multibrain site "
            "accept` after its dry run."
        )
    elif released:
        yield (
            "Beside earlier studies, these people and values expose nobody. What depends on the "
            "other sites shows in the coordinator's dry run."
        )
    else:
        yield "This site has released nothing before, so the ledger would not refuse."
