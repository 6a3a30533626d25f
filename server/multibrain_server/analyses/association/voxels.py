"""The associations of every voxel or vertex: maps, thresholds and peaks."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy.special import betaincinv, stdtrit
from threadpoolctl import threadpool_limits

from multibrain_core.brain.peaks import find_peaks
from multibrain_core.brain.pictures import draw_map
from multibrain_core.errors import InputError
from multibrain_core.federation.rounds import Question
from multibrain_core.images.blocks import NO_VOXELS
from multibrain_core.images.write import MapFile
from multibrain_core.numerics.linear.false_discovery import QValues
from multibrain_core.numerics.linear.meta_analysis import meta_analyse
from multibrain_core.numerics.linear.random_intercepts import fit_linear
from multibrain_core.statistics.linear.voxels import VoxelSiteEstimates
from multibrain_core.study.terms import spelled
from multibrain_core.system.files import writing
from multibrain_core.system.threads import in_parallel
from multibrain_core.values import VoxelArray
from multibrain_server.analyses.association.regions import pooled_inference
from multibrain_server.analyses.association.remarks import check_pooled
from multibrain_server.analyses.association.report.wording import statistic_name
from multibrain_server.analyses.association.results import AssociationResults, TermFinding, TermPeak
from multibrain_server.linear_model.hypotheses import Hypothesis
from multibrain_server.linear_model.inference import FALSE_DISCOVERY_RATE, Inference, tail
from multibrain_server.linear_model.tables import estimating_sites
from multibrain_server.linear_model.voxels import BlockTotals, VoxelPass
from multibrain_server.maps.listing import MAPS, listed_map, with_picture
from multibrain_server.results import BrainMap

MOST_PEAKS = 200
AT_ONCE = 2**20


@dataclass
class VoxelTests:
    """A study's hypotheses at every voxel, gathered on disk a block at a time."""

    voxels: VoxelPass
    wanted: list[Hypothesis]
    folder: Path
    """Laid out as in the output."""
    _files: dict[str, MapFile] = field(default_factory=dict)
    _freedom: dict[str, float] = field(default_factory=dict)
    _sites: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    _drawn: dict[str, BrainMap] = field(default_factory=dict)
    _kept: int = 0

    def run(self, results: AssociationResults) -> AssociationResults:
        """Pass over the images, write the maps, and add what they show to the results."""
        with writing(self.folder / MAPS), TemporaryDirectory(dir=self.folder) as self._gathering:
            with threadpool_limits(1):
                for block in self.voxels.blocks(self._site_estimates):
                    for name, values in self._maps(block):
                        self._append(name, values)
            if not self._kept:
                raise InputError(NO_VOXELS)
            self.voxels.prepared.aggregator.announce("Making maps")
            found = [self._finding(each) for each in self._tested]
            (self.folder / MAPS).mkdir(exist_ok=True)
            in_parallel(
                lambda name: self._files[name].finish(self.folder / MAPS, name), self._files
            )
        return results.replace(
            features=self._kept,
            voxels_set_aside=self.voxels.set_aside,
            findings=tuple(finding for finding, _ in found),
            peaks=tuple(peak for _, peaks in found for peak in peaks),
            maps=tuple(
                self._drawn.get(name) or listed_map(name, self.voxels.geometry)
                for name in self._files
            ),
        )

    @property
    def _model(self) -> str:
        return self.voxels.prepared.study.model[0]

    @property
    def _tested(self) -> list[Hypothesis]:
        return [each for each in self.wanted if not (each.joint and self._model == "meta")]

    def _site_estimates(self, block: dict[str, Any]) -> list[Question]:
        if self._model != "meta":
            return []
        statistic = VoxelSiteEstimates(**block, contrasts=tuple(h.contrast for h in self._tested))
        return [Question(statistic, roster) for roster in self._rosters.values()]

    @property
    def _rosters(self) -> dict[str, Any]:
        return estimating_sites(self.voxels.prepared, 2 * len(self._tested))

    def _maps(self, block: BlockTotals) -> Iterator[tuple[str, VoxelArray]]:
        """Each map over the block's whole range, with 0 where a voxel was not tested."""
        unit, count = self.voxels.unit, len(block.mean)
        self._kept += count
        yield "mask", block.kept.astype(np.float32)
        yield "mean", block.spread(unit * block.mean)
        fit = fit_linear(block.totals, random_scanners=self._model == "mixed" and count > 0)
        for place, hypothesis in enumerate(self._tested):
            stem, test = file_stem(hypothesis.name), Inference.of(fit, hypothesis)
            if self._model == "meta":
                shape = len(block.further), 2, len(self._tested), count
                estimates, errors = np.reshape(block.further, shape)[:, :, place].swapaxes(0, 1)
                sites = [
                    site for site, own in zip(self._rosters, errors, strict=False) if own.any()
                ]
                self._sites[hypothesis.name].update(sites)
                # The sites' errors are estimates, which makes z's far tail several times too heavy.
                freedom = fit.freedom / self.voxels.design.scanners
                pooled = meta_analyse(estimates, errors)
                test = pooled_inference(pooled)._replace(freedom=freedom)
                yield f"{stem}-i2", block.spread(np.nan_to_num(pooled.i2))
            self._freedom[hypothesis.name], known = float(test.freedom[0]), test.statistic
            if not hypothesis.joint:
                effect = np.where(np.isnan(known), 0, unit * hypothesis.unit * test.estimate)
                yield f"{stem}-effect", block.spread(effect)
            yield _statistic_name(hypothesis), block.spread(np.where(np.isnan(known), 0, known))

    def _append(self, name: str, values: VoxelArray) -> None:
        file = MapFile(Path(self._gathering, name), self.voxels.geometry)
        self._files.setdefault(name, file).append(values)

    def _finding(self, hypothesis: Hypothesis) -> tuple[TermFinding, list[TermPeak]]:
        prepared, name, geometry = self.voxels.prepared, hypothesis.name, self.voxels.geometry
        if self._model == "meta":
            check_pooled(hypothesis, sorted(self._sites[name]), prepared.policy.min_subjects)
        values, freedom = self._files[_statistic_name(hypothesis)].read(), self._freedom[name]
        joint = len(hypothesis.weights) if hypothesis.joint else 0
        q = QValues.of(np.abs(values[values != 0]), self._kept, lambda s: tail(s, freedom, joint))
        pieces = np.array_split(values, len(values) // AT_ONCE + 1)
        for piece in in_parallel(lambda piece: q.at(np.abs(piece)), pieces):
            self._append(f"{file_stem(name)}-q", piece)
        level = FALSE_DISCOVERY_RATE / self._kept
        family = _f_beyond(level, joint, freedom) if joint else -stdtrit(freedom, level / 2)
        passing = q.threshold(FALSE_DISCOVERY_RATE)
        threshold = family if passing is None else passing
        effect = None if joint else self._files[f"{file_stem(name)}-effect"].read()
        peaks = [
            TermPeak(
                term=name,
                peak=peak,
                estimate=None if effect is None else effect[peak.index],
                q=q.at(np.abs(values[[peak.index]]))[0],
                family_wise=abs(peak.value) >= family,
            )
            for peak in find_peaks(values, geometry, prepared.study, threshold, MOST_PEAKS)
        ]
        finding = TermFinding(
            term=name,
            subject=spelled(hypothesis.term),
            measure=hypothesis.measure,
            levels=hypothesis.levels,
            tested=self._kept,
            higher=np.count_nonzero(values >= threshold),
            lower=np.count_nonzero(values <= -threshold),
            family_wise=np.count_nonzero(np.abs(values) >= family),
            sites=tuple(sorted(self._sites[name])),
            freedom=freedom,
            discovery_threshold=passing,
            family_threshold=family,
        )
        drawn = self._draw(_statistic_name(hypothesis), statistic_name(finding), threshold)
        return finding.replace(drawing=drawn.picture or drawn.files[0]), peaks

    def _draw(self, name: str, quantity: str, threshold: float) -> BrainMap:
        values, mean = self._files[name].read(), self._files["mean"].read()
        geometry, study = self.voxels.geometry, self.voxels.prepared.study
        drawing = draw_map(values, geometry, study, quantity, threshold, mean)
        entry = with_picture(listed_map(name, geometry), self.folder, name, drawing, threshold)
        return self._drawn.setdefault(name, entry)


def file_stem(term: str) -> str:
    """A term as the start of a file's name on any system, where `a:b` becomes `a+b`."""
    unsafe = re.compile(r"^\.|[^\w\[\]() .:-]")
    escaped = unsafe.sub(lambda found: "%" + found[0].encode().hex("%").upper(), term)
    return escaped.replace(":", "+")


def _statistic_name(hypothesis: Hypothesis) -> str:
    return f"{file_stem(hypothesis.name)}-{'f' if hypothesis.joint else 't'}"


def _f_beyond(p: float, terms: int, freedom: float) -> float:
    """The F statistic that has this p-value."""
    return freedom / terms * (1 / betaincinv(freedom / 2, terms / 2, p) - 1)
