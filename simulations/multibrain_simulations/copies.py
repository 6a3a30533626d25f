"""Notice people who are at two sites, which only a process that holds all sites can."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from multibrain_client.data.records import Records
from multibrain_core.errors import InputError, listed

FEWEST_VALUES = 8
"""This many different values identify a scan. With fewer, the ID must be the same too."""

FEWEST_ALIKE = 5
"""Where so few values and an ID may agree by chance, this many people must."""


def check_distinct(sites: list[Records]) -> None:
    """Refuse sites that share scans, as a copied folder and its original do."""
    first: dict[object, str] = {}
    for site in sites:
        shared = defaultdict(list)
        for subject, content, is_telling in _contents(site):
            other = first.setdefault(content if is_telling else (subject, content), site.site)
            if other != site.site:
                shared[other].append((subject, is_telling))
        for other, people in shared.items():
            if len(people) >= FEWEST_ALIKE or any(is_telling for _, is_telling in people):
                raise InputError(
                    f"Site {site.site!r} has the same scans as {other!r} "
                    f"({listed(subject for subject, _ in people)}), so people would be validated "
                    "on themselves; remove the copied folder, or list these under 'exclude' in one "
                    "site.toml."
                )


def _contents(site: Records) -> Iterator[tuple[str, object, bool]]:
    """Each subject, their scan's content, and whether that alone identifies it."""
    if site.scans:
        for subject, scan in zip(site.target.index, site.scans.scans, strict=True):
            yield subject, tuple(each.checksum for each in scan.maps), True
        return
    rows = site.features.to_numpy()
    ordered = np.sort(rows, axis=1)
    values = np.sum(ordered[:, 1:] > ordered[:, :-1], axis=1) + ~np.isnan(rows).all(axis=1)
    for subject, row, different in zip(site.target.index.tolist(), rows, values, strict=True):
        if different:
            yield subject, hash(row.tobytes()), different >= FEWEST_VALUES
