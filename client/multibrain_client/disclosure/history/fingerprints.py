"""Rule 4: what a site remembers of a study, so as to refuse one that differs slightly from it.

Two totals over nearly the same people differ by the total of the few who are not in both.
Pins hold keyed digests, never IDs or values.
"""

from collections.abc import Iterable
from itertools import compress
from typing import Literal

import numpy as np

from multibrain_client.data.columns import is_text
from multibrain_client.disclosure.contributing import ContributingSet
from multibrain_client.disclosure.secret import Secret
from multibrain_core.data.sample import MemberSample
from multibrain_core.errors import listed
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.roster import Roster
from multibrain_core.privacy.policy import Policy
from multibrain_core.statistics.sums.prototypes import released_cells
from multibrain_core.study.schema import IMAGES
from multibrain_core.values import Value

DIGEST_BYTES = 12


class Pin(Value):
    """A fingerprint of one aspect of a study: its people, their values, or their company."""

    scope: Literal["people", "labels", "values", "group", "everyone", "cells"]
    items: dict[str, str]
    people: str = ""
    """For values and cells, the digest of the people whose they are."""


def people_digest(members: ContributingSet, secret: Secret) -> str:
    """A keyed digest of who is in a contributing set."""
    return _digest(secret, "people", "\0".join(members.subjects).encode())


def pin_people(members: ContributingSet, secret: Secret) -> Pin:
    """Who is in a contributing set, one by one."""
    tokens = (_digest(secret, "subject", subject.encode()) for subject in members.subjects)
    return Pin(scope="people", items=dict.fromkeys(sorted(tokens), ""))


def pin_labels(members: ContributingSet, secret: Secret) -> Pin:
    """Each person's label, whatever the column is called: two targets can be nearly the same."""
    y, classes = members.records.y[members.rows].tolist(), members.study.classes
    labels = (
        zip(members.subjects, y, strict=True) if members.labelled and members.study.target else ()
    )
    texts = (
        f"{who}\0{classes[int(value)].casefold() if classes else value}" for who, value in labels
    )
    tokens = sorted(_digest(secret, "label", text.encode()) for text in texts)
    return Pin(
        scope="labels", items=dict.fromkeys(tokens, ""), people=people_digest(members, secret)
    )


def pin_values(members: ContributingSet, secret: Secret, labels_only: bool = False) -> Pin:
    """The content of each column that the study reads."""
    records, rows, study = members.records, members.rows, members.study
    contents: dict[str, bytes] = {}
    if members.labelled and study.classes:
        labels = np.array(study.classes)[records.y[rows].astype(int)]
        contents[f"{study.target} (classes)"] = "\0".join(labels).casefold().encode()
    elif members.labelled and study.target and not labels_only:
        contents[study.target] = _numbers(records.y[rows])
    if not labels_only:
        contents["(scanner)"] = _numbers(members.scanner)
        features = records.features.to_numpy()[rows]
        contents |= dict(zip(records.features.columns, map(_numbers, features.T), strict=True))
        if records.scans:
            scans = compress(records.scans.scans, rows)
            contents[IMAGES] = "".join(m.checksum for scan in scans for m in scan.maps).encode()
        for name in study.extras:
            column = records.covariates[name][rows]
            if is_text(column):
                contents[f"{name} (classes)"] = "\0".join(map(str, column)).casefold().encode()
            else:
                contents[name] = _numbers(column)
    items = {name: _digest(secret, "values", content) for name, content in contents.items()}
    return Pin(scope="values", items=items, people=people_digest(members, secret))


def pin_data(members: ContributingSet, secret: Secret, labels_only: bool = False) -> list[Pin]:
    """All fingerprints that follow from the site's own files."""
    values = pin_values(members, secret, labels_only)
    return [pin_people(members, secret), pin_labels(members, secret), values]


def pin_group(plan: Plan, site: str) -> Pin:
    """Whom this site shares groups with, and how it and they are split."""
    groups = [part.group for part in plan.parts_of(site) if part.group is not None]
    places: dict[str, str] = {}
    for place, group in enumerate(groups):
        for name in plan.sites(Roster(groups=(group,))):
            people = "" if name == site else plan.peers[name].people
            places[name] = f"{places.get(name, people)}/{place}"
    return Pin(scope="group", items=places)


def pin_everyone(plan: Plan, site: str) -> Pin:
    """The other sites behind a total over everyone."""
    others = (name for name in plan.sites(plan.everyone) if name != site)
    return Pin(scope="everyone", items={name: plan.peers[name].people for name in others})


def pin_cells(members: ContributingSet, parts: list[MemberSample], secret: Secret) -> Pin:
    """Who is behind each prototype. That depends on the study's features, classes and levels."""
    cells = (
        _digest(secret, "cell", _numbers([place, *np.sort(cell)]))
        for place, part in enumerate(parts)
        for cell in released_cells(part)
    )
    items = dict.fromkeys(sorted(cells), "")
    return Pin(scope="cells", items=items, people=people_digest(members, secret))


def exposure(pin: Pin, pins: Iterable[Pin]) -> str | None:
    """What releasing under `pin` would expose beside the earlier ones, if anything."""
    earlier = [p for p in pins if (p.scope, p.people) == (pin.scope, pin.people)]
    if pin.scope == "values":
        return _changed_values(pin, earlier)
    if pin.scope == "people":
        earlier = [p for p in earlier if p.items.keys() & pin.items.keys()]
    if not earlier or not pin.items or pin in earlier:
        return None
    if pin.scope == "labels":
        count = min(len(pin.items.keys() - other.items.keys()) for other in earlier)
        if count >= min(Policy().min_subjects, len(pin.items) / 4):
            return None
        return (
            f"The target differs from an earlier study's in {count} of this site's people. "
            "Subtracting one study from the other would expose their other values."
        )
    if pin.scope == "cells":
        return (
            "This study would cut this site's people into other prototypes than an earlier one. "
            "Subtracting two prototypes that overlap would expose the few who are in only one."
        )
    nearest = min(earlier, key=lambda p: len(p.items.items() ^ pin.items.items())).items
    added, gone = sorted(pin.items.keys() - nearest), sorted(nearest.keys() - pin.items)
    if pin.scope == "people":
        count = len(added) + len(gone)
        whose = "that one person's values" if count == 1 else f"the totals of those {count} people"
        return (
            f"This study has {len(added)} more and {len(gone)} fewer of this site's people than an "
            f"earlier one. Subtracting one study from the other would expose {whose}."
        )
    changed = [name for name, digest in pin.items.items() if nearest.get(name, digest) != digest]
    changes = {"joined": added, "left": gone, "changed its people or their split": changed}
    where = "this site's group" if pin.scope == "group" else "the sites behind the shared basis"
    return (
        f"Since an earlier study, in {where}, "
        + " and ".join(f"{listed(names)} {verb}" for verb, names in changes.items() if names)
        + ". Subtracting one study from the other would expose the totals of those who differ."
    )


def _changed_values(pin: Pin, earlier: list[Pin]) -> str | None:
    seen = {item for other in earlier for item in other.items.items()}
    names = {name for name, _ in seen}
    changed = [name for name, digest in pin.items.items() - seen if name in names]
    if not changed:
        return None
    return (
        f"Values of {listed(sorted(changed))} have changed since an earlier study of the same "
        "people. Subtracting one study from the other would expose the changes, and with them "
        "the other values of the people concerned."
    )


def _numbers(column: Iterable[float]) -> bytes:
    return np.nan_to_num(np.array(column, dtype="<f8") + 0.0, nan=np.inf).tobytes()


def _digest(secret: Secret, purpose: str, content: bytes) -> str:
    return secret.digest(purpose, content)[:DIGEST_BYTES].hex()
