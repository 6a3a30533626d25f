"""A study's validation, kept so that other models can be tried on exactly its folds."""

from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from typing import Any, Self
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from benchmarks.samples import sample_of
from benchmarks.studies import Tables, run
from multibrain_client.prediction.validating import Turns
from multibrain_core.data.sample import MemberSample, Sample, Target
from multibrain_core.federation.roster import Part, Roster
from multibrain_core.federation.rounds import Question
from multibrain_core.federation.sources import Sources
from multibrain_core.models.base import Model
from multibrain_core.privacy.policy import Policy
from multibrain_core.study.schema import Study
from multibrain_core.values import Array, Indices, Mask
from multibrain_server.analyses.prediction.results import PredictionResults

Fit = Callable[[Sources], Coroutine[Any, Any, Model]]


@dataclass(frozen=True)
class Replay:
    """A study's results, and its people as its methods saw them: screened, scaled and reduced.

    It serves studies without covariates, whose sites have one scanner each.
    """

    results: PredictionResults
    target: Target
    x: Array
    y: Array
    site: NDArray[np.str_]
    group: Indices
    _totals: dict[tuple[str, Roster], Any] = field(default_factory=dict)

    @classmethod
    def of(cls, study: Study, tables: Tables) -> Self:
        """Run the study, and keep the samples that its sites were validated on."""
        with patch.object(Turns, "predict", autospec=True, side_effect=Turns.predict) as spy:
            results = run(study, tables).outcome.results
        samples = [call.args[2] for call in spy.call_args_list]
        parts = {(sample.site, sample.group[0]): sample for sample in samples}.values()
        rows = [(each.x, each.y, np.full(len(each), each.site), each.group) for each in parts]
        x, y, site, group = map(np.concatenate, zip(*rows, strict=True))
        return cls(results, samples[0].target, x, y, site, group)

    def held_out(self, fit: Fit) -> Iterator[tuple[Mask, Sample, Model]]:
        """Each site's rows, its sample with labels, and the model that never saw them."""
        for group in np.unique(self.group):
            model = self._fitted(fit, [part for part in self._parts() if part.group != group])
            for site in np.unique(self.site[self.group == group]):
                rows = (self.site == site) & (self.group == group)
                yield rows, self._sample(rows), model

    def predictions(self, fit: Fit) -> Array:
        """Everyone's held-out prediction, by a model adapted to their site without labels."""
        found = np.empty((len(self.y), len(self.target.classes) or 3))
        for rows, sample, model in self.held_out(fit):
            found[rows] = model.adapt(unlabelled(sample)).predict(sample.x)
        return found

    def loss(self, predictions: Array) -> float:
        """The mean absolute error, or the Brier score of two classes."""
        if self.target.classes:
            return float(np.mean((predictions[:, 1] - self.y) ** 2))
        return float(np.mean(np.abs(predictions[:, 0] - self.y)))

    def ratio(self, predictions: Array) -> float:
        """That loss over `pooled`'s."""
        return self.loss(predictions) / self.results.methods["pooled"].loss

    def _parts(self) -> list[Part]:
        pairs = list(zip(self.site.tolist(), self.group.tolist(), strict=True))
        return [Part(site=s, group=g, people=pairs.count((s, g))) for s, g in dict.fromkeys(pairs)]

    def _sample(self, rows: Mask) -> MemberSample:
        return sample_of("", self.target, self.x[rows], self.y[rows])

    def _fitted(self, fit: Fit, parts: list[Part]) -> Model:
        fitting = fit(Sources(self.target, self.x.shape[1], 0, tuple(parts), (), Policy(), 1))
        answers = None
        try:
            while True:
                answers = [self._total(question) for question in fitting.send(answers)]
        except StopIteration as finished:
            return finished.value

    def _total(self, question: Question) -> Any:
        roster = question.roster
        if (key := (question.statistic.kind, roster)) not in self._totals:
            rows = np.isin(self.group, roster.groups)
            rows &= self.site == roster.site if roster.site else True
            self._totals[key] = question.statistic.compute(self._sample(rows))
        return self._totals[key]


def unlabelled(sample: Sample) -> Sample:
    """The same people, with every label hidden."""
    return sample.with_labels(np.zeros(len(sample), dtype=bool))
