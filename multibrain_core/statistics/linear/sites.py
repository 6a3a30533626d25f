"""What a linear model needs of single sites: their scanners' means, and their own estimates."""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import NonNegativeInt

from multibrain_core.data.observations import Observations, Partition
from multibrain_core.data.sample import MemberSample
from multibrain_core.numerics.linear.random_intercepts import fit_linear
from multibrain_core.statistics.base import ALL_COLUMNS, Reach
from multibrain_core.statistics.linear.counts import OverDesign
from multibrain_core.statistics.releases import PerCell, Releases, Sizes, Vectors
from multibrain_core.study.schema import Study
from multibrain_core.values import Array, Value


class ClusterMeans(NamedTuple):
    """For each pattern and cluster, the people and mean terms; for each cluster, mean features."""

    people: Array
    design: Array
    features: Array


class ScannerMeans(OverDesign[ClusterMeans]):
    """Each scanner's mean of each feature and each term, such as its share of each level."""

    kind: Literal["scanner-means"] = "scanner-means"
    total = ClusterMeans
    reach = Reach.SITE
    reads = ALL_COLUMNS

    partition: Partition

    @classmethod
    def serves(cls, study: Study) -> bool:
        needed = "mixed" in study.model or study.every_visit or not study.test
        return needed and super().serves(study)

    def releases(self, sizes: Sizes) -> Releases:
        patterns = (len(set(self.partition.like)) or 1) * (len(self.partition.strata) or 1)
        return {
            "people": PerCell(patterns, whole=True),
            "design": PerCell(patterns * sizes.terms),
            "features": PerCell(sizes.columns * (len(self.partition.strata) or 1)),
        }

    def compute(self, sample: MemberSample) -> ClusterMeans:
        fitted, strata, fewest = sample.fitted, self.partition.strata, sample.policy.min_subjects
        count = (sample.scanner.max() + 1) * (len(strata) or 1)
        people, design, features = [], [], np.zeros((count, fitted.features.shape[1]))
        all_people, all_design = fitted.cluster_means(fitted.design, strata, count)
        for own, columns in fitted.by_pattern(self.partition, fewest):
            sizes, terms = own.cluster_means(own.design, strata, count)
            shown = (sizes >= fewest)[:, None]
            # The terms of a few absentees would follow by subtraction.
            design.append(
                shown * np.where((all_people - sizes < fewest)[:, None], all_design, terms)
            )
            people.append(shown[:, 0] * sizes)
            features[:, columns] = shown * own.cluster_means(own.filled(), strata, count)[1]
        return ClusterMeans(np.array(people, dtype=float), np.array(design), features)


class Contrast(Value):
    """A combination of the design's columns, and the cells that it compares."""

    weights: tuple[float, ...]
    cells: tuple[NonNegativeInt, ...] = ()

    def rests_on_enough(self, scans: Observations, fewest: int) -> bool:
        """Whether each of those cells passes rule 1 at a site, and the estimate's weights do."""
        if np.any(scans.cells[scans.first][:, list(self.cells)].sum(axis=0) < fewest):
            return False
        (design,) = scans.layers(scans.design, ())
        weights = np.array(self.weights) @ np.linalg.pinv(design, rtol=1e-6)
        own = np.bincount(scans.person, np.abs(weights))
        return bool(own.sum() ** 2 >= fewest * own @ own > 0)


class Estimates(NamedTuple):
    """Estimates and standard errors, (contrasts, features), and people. All are 0 if withheld."""

    estimates: Array
    errors: Array
    people: Array


def own_estimates(
    scans: Observations, x: Array, wanted: tuple[Contrast, ...], fewest: int
) -> Array:
    """(3, contrasts, features): the fields of `Estimates`, from a fit to these scans alone."""
    fit = fit_linear(scans.totals(x))
    shown = np.zeros((3, len(wanted), x.shape[1]))
    for place, contrast in enumerate(wanted):
        estimate, error = fit.contrast(np.array(contrast.weights))
        if contrast.rests_on_enough(scans, fewest):
            shown[:, place] = np.where(
                error > 0, np.broadcast_arrays(estimate, error, fit.people), 0
            )
    return shown


class SiteEstimates(OverDesign[Estimates]):
    """The site's own estimate of each tested effect on each feature, and its standard error."""

    kind: Literal["site-estimates"] = "site-estimates"
    total = Estimates
    reach = Reach.SITE
    reads = ALL_COLUMNS

    contrasts: tuple[Contrast, ...]

    @classmethod
    def serves(cls, study: Study) -> bool:
        of_voxels = study.voxelwise and not study.predicted  # A gap is one column, even of images.
        return not (study.protected or of_voxels) and super().serves(study)

    def releases(self, sizes: Sizes) -> Releases:
        each = PerCell(len(self.contrasts) * sizes.columns)
        return {"estimates": Vectors(len(self.contrasts)), "errors": each, "people": each}

    def compute(self, sample: MemberSample) -> Estimates:
        fitted, fewest = sample.fitted, sample.policy.min_subjects
        shown = np.zeros((3, len(self.contrasts), fitted.features.shape[1]))
        for own, columns in fitted.complete_cases():
            if len(own.first) >= fewest:
                shown[..., columns] = own_estimates(own, own.features, self.contrasts, fewest)
        return Estimates(*shown)
