"""What a study of prediction found, beside what results.json holds of any study."""

from typing import Literal

from pydantic import Field

from multibrain_core.models.metrics import Scores
from multibrain_core.values import Value
from multibrain_server.results import Interval, StudyResults


class Roc(Value):
    """An ROC curve, averaged within sites and scanners, in steps that each pass rule 1."""

    sensitivity: tuple[float, ...]
    specificity: tuple[float, ...]


class ClassCalibration(Value):
    """How well a method's probabilities of one class match the share of people in it."""

    predicted: float
    """The mean probability of the class."""
    observed: float
    slope: float | None
    """Of being in the class on its probability: under 1 is too bold. None if that hardly varies."""


class Discrimination(Value):
    """The 95% intervals of a method's AUC or r, which say how well it orders people."""

    over_people: Interval
    """For other people at these sites, with the models as they were fitted."""
    over_sites: Interval | None
    """For the whole study, repeated at other sites like these."""
    z: float
    """How far the score is above chance, in its standard errors under chance."""
    noise: float = 0
    """The share of the variance over people that is the noise of protected release."""


class HeldOutScores(Scores):
    """A method's scores over some sites, with the intervals of its AUC or r."""

    discrimination: Discrimination | None = None


class MethodResult(HeldOutScores):
    """A method's held-out scores, overall and at each site, or why it failed."""

    sites: dict[str, HeldOutScores] = Field(default_factory=dict)
    loss_noise: float = 0
    """The standard deviation that the noise of protected release gives the loss."""
    roc: dict[str, Roc] = Field(default_factory=dict)
    """For each class against the rest; with two classes, for the second."""
    calibration: dict[str, ClassCalibration] = Field(default_factory=dict)
    """For the same classes."""
    summary: dict[str, float | str] = Field(default_factory=dict)
    """Of the final model."""
    sha256: str | None = None
    """Of the model's file."""
    failure: str | None = None


class Difference(Value):
    """How much more loss one method has than another, with 95% intervals."""

    method: str
    against: str
    estimate: float
    over_people: Interval
    """For other people at these sites, with the models as they were fitted."""
    over_sites: Interval | None
    """For the whole study, repeated at other sites like these."""
    clear: bool
    noise: float = 0
    """The share of the variance over people that is the noise of protected release."""


class Verdict(Value):
    """The method to use, and what the held-out scores say for it."""

    method: str
    named_beforehand: bool
    beats_mean: bool
    discriminates: bool | None = None
    """Whether its AUC or r is above chance, whatever its loss. None in results of 0.1.0."""
    scans_add: bool = True
    """False if it does not beat the covariates and confounds alone."""
    within_noise: tuple[str, ...]
    """The methods that it is not clearly different from."""
    sentence: str


class Effect(Value):
    """One term of a feature's linear model on the target, covariates, confounds and scanner."""

    feature: str
    term: str
    estimate: float
    """In the feature's units, for a class or for one unit of the target."""
    lower: float
    upper: float
    size: float
    """In residual standard deviations, for a class or one standard deviation of the target."""
    p: float
    q: float
    """Benjamini and Hochberg's false discovery rate, over the features."""
    noise: float = 0
    """The share of the variance that is the noise of protected release."""


class Confounding(Value):
    """How well site and scanner alone predict the target."""

    scanners: int
    share: float
    """Of the target's variance."""
    p: float


class SiteDifference(Value):
    """The two-sample test of a site's features against those of the other sources."""

    mmd: float
    """The unbiased estimate of the squared maximum mean discrepancy, so it can be below 0."""
    p: float
    differs: bool
    """At the 5% level, after Holm's correction for the number of sites."""


class SiteDifferences(Value):
    """Each site's two-sample test, before and after harmonisation."""

    features: int
    """The number of random Fourier features."""
    before: dict[str, SiteDifference]
    after: dict[str, SiteDifference]
    """After ComBat, if it is among the methods. It was fitted on these people, so p is too high."""


class PredictionResults(StudyResults):
    """The held-out scores of each method, the verdict on them, and what may confound it."""

    validation: Literal["across sites", "within sites"]
    methods: dict[str, MethodResult]
    differences: tuple[Difference, ...]
    """For every pair of methods, the worse against the better."""
    verdict: Verdict
    effects: tuple[Effect, ...]
    confounding: Confounding
    site_differences: SiteDifferences | None = None

    @property
    def ranked(self) -> dict[str, MethodResult]:
        """The methods that finished, best first."""
        finished = [item for item in self.methods.items() if item[1].failure is None]
        return dict(sorted(finished, key=lambda item: item[1].loss))
