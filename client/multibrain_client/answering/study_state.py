"""One run of a study at a site: what has been agreed so far, and the people it applies to."""

import logging
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from multibrain_client.answering.voxel_stream import VoxelStream
from multibrain_client.data.columns import (
    arrange,
    check_units,
    filled,
    on_grid,
    own_features,
    own_typical,
    typical,
)
from multibrain_client.data.outliers import without_outliers
from multibrain_client.data.records import Records
from multibrain_client.disclosure.contributing import ContributingSet
from multibrain_client.disclosure.gate import Gate
from multibrain_client.disclosure.secret import Secret
from multibrain_client.prediction.outputs import write_results
from multibrain_client.prediction.predicting import PredictionRows
from multibrain_client.prediction.validating import Turns
from multibrain_client.voxels.projection import RunningSums, reduced
from multibrain_core.data.feature_space import Space
from multibrain_core.data.sample import Sample, Target
from multibrain_core.errors import FitError
from multibrain_core.federation.plan import Plan
from multibrain_core.federation.roster import Roster
from multibrain_core.images.blocks import BasisBlock
from multibrain_core.methods.fitted import Fitted
from multibrain_core.methods.model_file import ModelFile
from multibrain_core.numerics.combat_model import Reference
from multibrain_core.privacy.refusal import Refusal, require
from multibrain_core.statistics.base import Stage
from multibrain_core.study.schema import Study
from multibrain_core.values import Array, Mask

log = logging.getLogger(__name__)

NO_GROUP = -1


class StudyState:
    def __init__(self, study: Study, records: Records, secret: Secret) -> None:
        self.study, self.records, self._secret = study, records, secret
        self.members = ContributingSet.of(study, records)
        self.plan: Plan | None = None
        self.space: Space | None = None
        self._group = np.full(len(self.members), NO_GROUP)
        self._x = np.empty((len(self.members), 0))
        self._truth = records.y[self.members.rows]
        self._y = self._truth.copy()
        self._standard: Array | None = None
        self._observed: Mask | None = None
        own = own_typical(records, study, self.members.rows)
        self._own = own_features(records, own)[self.members.rows]
        self._turn = np.zeros_like(self._group)
        self._held_out: dict[str, Array] = {}
        self._harmonised: dict[bytes, Array] = {}
        self._samples: dict[tuple[tuple[int, ...], bool], Sample] = {}
        self._streaming: VoxelStream | None = None
        self.running_sums = RunningSums()

    def follow(self, plan: Plan, gate: Gate) -> None:
        """Take up a draft, or the plan itself, after which there is no other."""
        require(not self.plan or self.plan.counts is None, Refusal.OUTSIDE, "a second plan")
        if self.plan is None:
            check_units(self.records, self.study, plan.layout)
            self.records = on_grid(self.records, plan.layout)
            self.members = replace(self.members, records=self.records)
        parts = plan.parts_of(self.records.site)
        dealt = self.members.deal(max(len(parts), 1))
        sizes = np.bincount(dealt).tolist()
        require([p.people for p in parts] == sizes, Refusal.OUTSIDE, "the plan miscounts the site")
        scanners = [part.scanners for part in parts if part.scanners]
        whole = not scanners or (len(parts), *scanners) == (1, self.members.scanners)
        require(whole, Refusal.OUTSIDE, "the plan miscounts the scanners")
        groups = [part.group for part in parts if part.group is not None]
        as_source = self.members.labelled and len(set(groups)) == len(parts)
        as_target = not groups and len(parts) <= 1
        require(as_source or as_target, Refusal.OUTSIDE, "the plan mistakes the site's role")
        self.plan = plan
        self._group = np.array(groups or [NO_GROUP])[dealt]
        for group in groups if not self.study.classes else ():
            rows = self._group == group
            self._y[rows] = self.members.labels(rows, plan.group_people(group))
        for name in self.study.extras if groups else ():
            if self.records.covariates[name][self.members.rows].isna().all():
                problem = (
                    "no labelled subject has a value; fill it in, or take it out of the study."
                )
                raise self.records.fault(name, problem)
        self._take_up(np.nan_to_num(self._columns()))
        gate.check_plan(plan, {group: self.sample((group,)) for group in groups})

    def scale(self, space: Space, gate: Gate) -> None:
        plan = self.plan
        require(plan and plan.counts is not None, Refusal.OUTSIDE, "a space before the plan")
        require(not gate.spending.fitting, Refusal.RANK, "a second space would be a second matrix")
        assert plan is not None
        kept = set(space.layout.columns)
        screened = plan.layout.without(set(plan.layout.columns) - kept)
        layout = space.layout.replace(features=()) if space.images else space.layout
        require(layout == screened, Refusal.OUTSIDE, "columns that were not screened")
        if space.images:
            require(self._streaming, Refusal.OUTSIDE, "components of no images")
            assert self._streaming is not None
            self.records = reduced(self.records, space, self._streaming.finish())
        elif self.study.voxelwise:
            require(not self._streaming, Refusal.OUTSIDE, "a second basis of the images")
            self._streaming = VoxelStream(self.members, plan, space, self.running_sums)
        self.space = space
        columns = filled(self._columns(), space.centre)
        if np.all(self._group == NO_GROUP):
            columns = without_outliers(columns, space)
        self._standard = space.standard(columns)
        self._observed = ~np.isnan(arrange(self.records, space.layout)[self.members.rows])
        self._take_up(space.predictors(columns))

    def stream(self, basis_block: BasisBlock) -> None:
        require(self._streaming, Refusal.OUTSIDE, "voxels before a space, or in a study of tables")
        assert self._streaming is not None
        self._streaming.apply(basis_block)
        self.running_sums = self._streaming.running_sums

    def allows(self, stage: Stage) -> bool:
        if self.plan is None:
            return False
        if self.plan.counts is None:
            return stage is Stage.SCREENING
        if self.space is None:
            return stage is Stage.SCALING
        return stage in (Stage.REDUCING, Stage.FITTING)

    def samples(self, roster: Roster) -> list[Sample]:
        """This site's people in a roster: those in its groups, then those of its target site."""
        site, target_site = self.records.site, roster.target_site
        assert self.plan is not None
        own = [part.group for part in self.plan.parts_of(site) if roster.site in (None, site)]
        groups = tuple(group for group in own if group is not None and group in roster.groups)
        samples = [self.sample(groups)] if groups else []
        if roster.scanner is not None and samples:
            known = roster.scanner < len(self.plan.parts_of(site)[0].scanners)
            require(known, Refusal.OUTSIDE, "an unknown scanner")
            samples = [samples[0].only(np.asarray(samples[0].scanner) == roster.scanner)]
        if target_site and target_site.site == site:
            samples.append(
                self.sample((NO_GROUP if target_site.group is None else target_site.group,), True)
            )
        return samples

    def sample(self, groups: tuple[int, ...], as_target_site: bool = False) -> Sample:
        if (groups, as_target_site) not in self._samples:
            assert self.plan is not None
            rows, space = np.isin(self._group, groups), self.space
            layout = space.layout if space else self.plan.layout
            voxelwise, reducing = self.records.voxelwise, not (space and space.images)
            self._samples[groups, as_target_site] = Sample(
                site=self.records.site,
                target=space.target if space else Target(classes=self.study.classes),
                x=self._x[rows],
                y=np.full(rows.sum(), np.nan) if as_target_site else self._y[rows],
                is_source=not as_target_site,
                policy=self.records.policy,
                discrete=layout.indicators(space.components if space else None),
                group=self._group[rows],
                scanner=self.members.scanner[rows],
                columns=None if self._standard is None else self._standard[rows],
                observed=None if self._observed is None else self._observed[rows],
                own=self._own[rows] if self.study.own_features else None,
                held_out={method: values[rows] for method, values in self._held_out.items()},
                turn=self._turn[rows],
                truth=None if as_target_site else self._truth[rows],
                secret_normals=cache(partial(self._secret.normals, self._subjects(rows))),
                harmonised=partial(self._harmonise, rows),
                voxels=self._streaming if reducing and rows.all() else None,
                voxelwise=None if voxelwise is None else voxelwise[self.members.rows][rows],
            )
        return self._samples[groups, as_target_site]

    def validate(self, group: int, models: dict[str, Fitted]) -> None:
        rows = self._group == group
        require(self.space and rows.any(), Refusal.OUTSIDE, "models for another group")
        sample = replace(self.sample((group,)), is_source=False)
        scanner = self.records.scanner[self.members.rows][rows]
        turns = Turns.of(self._subjects(rows), self.study)
        self._turn[rows] = turns.turn
        for method, model in models.items():
            empty = np.full((len(rows), len(self.study.classes) or 3), np.nan)
            predictions = self._held_out.setdefault(method, empty)
            try:
                predictions[rows] = turns.predict(model, sample, scanner)
            except (ArithmeticError, FitError, ValueError) as error:
                log.warning("Site %r could not apply %s: %s", self.records.site, method, error)
        self._samples.clear()

    def close(self, models: dict[str, Fitted], method: str, folder: Path) -> None:
        """Predict whoever validation did not, and write the site's own results."""
        require(self.space, Refusal.OUTSIDE, "models before a space")
        require(set(models) <= set(self.study.all_methods), Refusal.OUTSIDE, "a foreign method")
        assert self.plan is not None
        assert self.space is not None
        sources = tuple(self.plan.sites(self.plan.everyone))
        files = [
            ModelFile(method=name, study=self.study, space=self.space, sources=sources, fitted=fit)
            for name, fit in models.items()
        ]
        held_out, notes = [], []
        if self.records.site in sources:
            held_out = [
                PredictionRows(name, self.members.subjects, self._held_out[name]) for name in models
            ]
            if np.any(self._y != self._truth):
                notes = ["One extreme label was capped for fitting, and scored as it is."]
        elif self.members.labelled:
            notes = ["This site was in no group, so its labels only adapted the models here."]
        if self._streaming and "combat" in models and "harmonised" in self.study.export:
            notes.append(self._streaming.export(folder))
        write_results(folder, self.records, files, held_out, notes, method)

    def _columns(self) -> Array:
        """The members' columns, with missing cells filled from the members alone."""
        assert self.plan is not None
        layout = self.space.layout if self.space else self.plan.layout
        columns = arrange(self.records, layout)[self.members.rows]
        return filled(columns, typical(columns, layout))

    def _harmonise(self, rows: Mask, reference: Reference) -> Array:
        """All members are harmonised once, however many folds and steps ask for some of them."""
        assert self.space is not None
        assert self._standard is not None
        if (voxelwise := self.records.voxelwise) is not None:
            return reference.without_confounds(voxelwise[self.members.rows], self._standard)[rows]
        if (key := reference.to_bytes()) not in self._harmonised:
            features = reference.harmonise_each(self._standard, self.members.scanner)
            basis = self.space.basis
            self._harmonised = {key: features if basis is None else features @ basis}
        return self._harmonised[key][rows]

    def _take_up(self, x: Array) -> None:
        self._x, self._harmonised = x, {}
        self._samples.clear()

    def _subjects(self, rows: Mask) -> list[str]:
        return np.array(self.members.subjects, dtype=object)[rows].tolist()
