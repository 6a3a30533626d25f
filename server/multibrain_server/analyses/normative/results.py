"""What results.json holds of a normative study."""

from multibrain_core.values import Value
from multibrain_server.results import StudyResults

CENTILES = (2.5, 25, 50, 75, 97.5)


class FeatureNorm(Value):
    """One feature's norm, for a usual reference person on a typical scanner."""

    feature: str
    people: int
    mean: float
    sd: float
    explained: float
    """The share of the variance within scanners that the terms explain."""
    skewness: float
    scanner_sd: float
    """Of a new scanner's offset."""


class CentileCurves(Value):
    """One feature's centiles along a numeric term, at one level of another."""

    feature: str
    level: str
    centiles: tuple[tuple[float, ...], ...]
    """For each of `CENTILES`, its value at each point of the chart."""


class CentileChart(Value):
    """The centile curves, and where they were evaluated."""

    along: str
    points: tuple[float, ...]
    by: str
    """The column whose levels have curves of their own, if any."""
    curves: tuple[CentileCurves, ...]


class NormativeResults(StudyResults):
    """The norms of a study. Every person's scores stay at their site."""

    reference_people: int
    """Under protection, a noisy count."""
    explained: float
    """The median over the features."""
    scores_change: bool
    """Whether the model holds the variance of change between visits."""
    norms: tuple[FeatureNorm, ...]
    """Empty for voxels, which have maps."""
    chart: CentileChart | None
    knots: dict[str, tuple[float, ...]]
    remarks: tuple[str, ...]
