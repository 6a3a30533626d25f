"""What a study of harmonisation found. All of it is about the scans as they were read."""

from multibrain_core.values import Value
from multibrain_server.results import StudyResults

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


class ScannerOffsets(Value):
    """How far one scanner lies from the standard, beyond what the terms explain."""

    site: str
    scanner: int | None
    """Its number, at a site that has several."""
    people: int
    offsets: tuple[float, ...]
    """The `QUANTILES` over the features, in residual standard deviations."""


class FeatureSpread(Value):
    """One feature's standard. The fields are the table's columns."""

    feature: str
    sd: float
    """Among people on one scanner with the same terms, in the feature's units."""
    scanner_share: float
    """The scanners' offsets' share of the variance that the terms leave."""


class KeptEffect(Value):
    """One column of the design."""

    term: str
    between_scanners: float | None
    """The share of its variance that lies between scanners. None if it is protected."""
    effect: float | None
    """The mean over the features, in residual standard deviations. None for part of a spline."""


class KeptCurve(Value):
    """The mean feature along a numeric column, in residual standard deviations."""

    column: str
    values: tuple[float, ...]
    curve: tuple[float, ...]


class HarmonisationResults(StudyResults):
    """The content of results.json for a study of harmonisation."""

    scans: int
    people: int
    """Those that the standard was fitted on."""
    scanner_share: float
    """The median over the features."""
    scanners: tuple[ScannerOffsets, ...]
    spreads: tuple[FeatureSpread, ...]
    effects: tuple[KeptEffect, ...]
    curves: tuple[KeptCurve, ...]
    knots: dict[str, tuple[float, ...]]
