"""What a study of association found."""

from pydantic import Field

from multibrain_core.brain.peaks import Peak
from multibrain_core.study.schema import ModelName
from multibrain_core.values import Value
from multibrain_server.linear_model.hypotheses import Measure
from multibrain_server.results import People, StudyResults


class Association(Value):
    """One hypothesis at one feature, under one model. The fields are the table's columns."""

    feature: str
    term: str
    model: ModelName
    estimate: float | None
    se: float | None
    """In the feature's units, for one unit of a number. A joint test has neither."""
    p: float
    q: float
    size: float
    size_lower: float | None
    size_upper: float | None
    measure: Measure
    people: int
    i2: float | None
    tau2: float | None
    """The heterogeneity of the sites' own estimates, whichever the model."""
    statistic: float
    """t or z, or in a joint test F."""


class SiteEstimate(Value):
    """One site's own estimate for a feature."""

    feature: str
    term: str
    site: str
    estimate: float
    se: float
    people: int


class TermPeak(Value):
    """A peak of one hypothesis's map, in a cluster that passes the false discovery rate."""

    term: str
    peak: Peak
    estimate: float | None
    q: float
    family_wise: bool


class TermFinding(Value):
    """One hypothesis over all features or voxels, under the study's first model."""

    term: str
    subject: str
    """The term as the study spells it."""
    measure: Measure
    levels: tuple[str, ...] = ()
    """The level, and that which it is set against, if two are compared."""
    tested: int
    higher: int
    lower: int
    """How many pass the false discovery rate in each direction. A joint test's are all higher."""
    family_wise: int
    """How many pass Bonferroni's threshold."""
    sites: tuple[str, ...] = ()
    """Those that gave estimates of their own."""
    freedom: float | None = None
    discovery_threshold: float | None = None
    family_threshold: float | None = None
    """For maps: the degrees of freedom, and the |t| or F at which each rate is held."""
    drawing: str = ""
    """The path of its map's picture, or else of the map."""

    @property
    def found(self) -> int:
        return self.higher + self.lower


class Participants(Value):
    """Table 1: everyone whom the model was fitted on, by the levels of one factor if it has any."""

    by: str | None
    people: dict[str, int]
    described: dict[str, People]
    noisy_counts: dict[str, int] = Field(default_factory=dict)
    """About how many have each level of a protected term."""


class AssociationResults(StudyResults):
    """The content of results.json for a study of association."""

    findings: tuple[TermFinding, ...]
    associations: tuple[Association, ...] = ()
    site_estimates: tuple[SiteEstimate, ...] = ()
    """For the features of each finding with the smallest p."""
    peaks: tuple[TermPeak, ...] = ()
    on_surface: bool = False
    participants: Participants
    scans: int
    knots: dict[str, tuple[float, ...]]
    remarks: tuple[str, ...] = ()
    """What a reader must know of how the terms were fitted."""
