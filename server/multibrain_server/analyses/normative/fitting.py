"""Fit the norm: the mean curves, and then one round for the shape of what they leave."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from multibrain_core.errors import InputError
from multibrain_core.federation.rounds import Question, ask
from multibrain_core.images.blocks import NO_VOXELS
from multibrain_core.numerics.linear.least_squares import CrossProducts, LinearFit, least_squares
from multibrain_core.numerics.normative.norm import Norm, ShapeSums
from multibrain_core.privacy.policy import PEOPLE_PER_DIMENSION
from multibrain_core.protocol.messages import MOST_BYTES
from multibrain_core.statistics.linear.shape import (
    FURTHER_ROWS,
    MeanCurves,
    ResidualShape,
    VoxelResidualShape,
)
from multibrain_core.values import Array, Indices, Mask
from multibrain_server.linear_model.protected import fit_reference
from multibrain_server.linear_model.setup import ModelSetup
from multibrain_server.linear_model.tables import TableTotals
from multibrain_server.linear_model.voxels import VoxelPass
from multibrain_server.prepared import Prepared

MIXED_SHAPE = (0.5, 0.8)
"""Where a protected diagnosis leaves under these shares of the variance, everyone's skew and spread
are wholly, or partly, those of a mixture. They then give way to a constant, normal shape."""

NOTHING_LEFT = "the terms leave nothing of it, or no scanner has enough reference people with it"


class NormFit(NamedTuple):
    """A norm, with the features or voxels that it is of and the people behind each."""

    norm: Norm
    used: Mask
    people: Array
    voxels_set_aside: int = 0


def check_size(prepared: Prepared, setup: ModelSetup) -> None:
    """Refuse, before any total leaves, a study that rule 2 would stop halfway."""
    study, plan, terms = prepared.study, prepared.plan, len(setup.design.names)
    if not terms:
        raise InputError("Every term was set aside; choose 'terms' that all sites have.")
    shape, layers = terms + FURTHER_ROWS, len(setup.partition.strata) + 1
    noisy = len(study.classes) * (1 + terms / len(prepared.space.centre)) + 1
    vectors = 2 * shape if study.voxelwise else shape + layers * (terms + 1) + noisy
    needed = int(np.ceil(PEOPLE_PER_DIMENSION * vectors))
    if not prepared.policy.open and plan.people(plan.unknown(plan.everyone)) < needed:
        raise InputError(
            f"A norm of {terms} columns needs {needed} people; add sites, or use fewer 'terms'."
        )


async def fit_table(prepared: Prepared, setup: ModelSetup, totals: TableTotals) -> NormFit:
    """One round, and one before it if the reference is protected."""
    reference = await fit_reference(prepared, totals, prepared.budget)
    # The shape is of the same people as the exact totals: under protection, everyone.
    exact, fit = totals.fit(), reference.fit
    curves = _curves(np.zeros(len(exact.variance)), fit.coefficients, exact.spread)
    rows, origin = await _shape(prepared, setup, curves)
    spreads = LinearFit.gathered(
        [(_spreads(part, rows[:, own]), own) for part, own in totals.parts]
    )
    wanted = [name not in setup.set_aside for name in prepared.space.layout.features]
    if not (used := _usable(exact, rows) & wanted).any():
        raise InputError(f"No feature has a norm, as {NOTHING_LEFT}; choose other 'features'.")
    own = np.flatnonzero(used)
    norm = Norm.of(curves.centre[own], exact.only(own), spreads.only(own), _sums(rows, own), origin)
    left = (fit.spread / exact.spread)[own]
    trust = np.interp(left**2, MIXED_SHAPE, (0, 1))
    norm = norm.replace(
        skew=trust * norm.skew,
        spread_slopes=trust * norm.spread_slopes,
        mean=norm.mean - reference.shifts.mean(axis=0)[own],
        slopes=fit.coefficients[own].T,
        spread=norm.spread * left,
        change_variance=None if norm.change_variance is None else norm.change_variance / left**2,
        unscaled=Norm.covariance(fit.only(own)),
    )
    space, people = prepared.space, reference.share * _sums(rows, own).people
    return NormFit(norm.in_units(space.centre[own], space.scale[own]), used, people)


async def fit_voxels(prepared: Prepared, setup: ModelSetup, totals: TableTotals) -> NormFit:
    """One pass over the images, with two rounds a block."""
    voxels, terms = VoxelPass(prepared, totals.fullest), len(setup.design.names)
    none = MeanCurves(centre=np.zeros(0), slopes=np.zeros((terms, 0)), gains=np.zeros(0))
    _, origin = await _shape(prepared, setup, none)
    used, centres, fits, shapes = np.zeros(voxels.geometry.size, bool), [], [], []
    for block in (each for each in voxels.blocks() if each.kept.any()):
        fit = least_squares(block.totals)
        statistic = VoxelResidualShape(
            **voxels.parameters(block.voxel_range, block.kept),
            curves=_curves(block.mean, fit.coefficients, fit.spread),
        )
        ((rows,),) = prepared.aggregator.round_of([Question(statistic, prepared.plan.everyone)])
        own = np.flatnonzero(_usable(fit, rows))
        used[block.voxel_range.start + np.flatnonzero(block.kept)[own]] = True
        centres.append(block.mean[own])
        fits.append(fit.only(own))
        shapes.append(rows[:, own])
        if used.sum() > (most := MOST_BYTES // (8 * (2 * terms + 5))):
            raise InputError(f"A norm can hold {most:,} voxels; give a 'mask', or an 'atlas'.")
    if not used.any():
        raise InputError(NO_VOXELS)
    rows = np.hstack(shapes).astype(float)
    means = replace(
        fits[0],
        coefficients=np.vstack([fit.coefficients for fit in fits]),
        variance=np.concatenate([fit.variance for fit in fits]),
    )
    sums = _sums(rows, slice(None))
    norm = Norm.of(np.concatenate(centres), means, _spreads(totals.fullest, rows), sums, origin)
    return NormFit(norm.in_units(0, voxels.unit), used, sums.people, voxels.set_aside)


def _curves(centre: Array, coefficients: Array, spread: Array) -> MeanCurves:
    return MeanCurves(centre=centre, slopes=coefficients.T, gains=np.nan_to_num(1 / spread))


async def _shape(prepared: Prepared, setup: ModelSetup, curves: MeanCurves) -> tuple[Array, Array]:
    """The rows of `MeanCurves.rows`, and the design's mean over scanners."""
    statistic = ResidualShape(partition=setup.partition, curves=curves)
    ((rows, (scanners, *design)),) = await ask([Question(statistic, prepared.plan.everyone)])
    if scanners < 0.5:
        raise InputError(
            f"No scanner has {prepared.policy.min_subjects} people in the 'reference'; widen it."
        )
    return rows, np.array(design) / scanners


def _sums(rows: Array, features: Indices | slice) -> ShapeSums:
    return ShapeSums(*rows[-len(ShapeSums._fields) :, features])


def _usable(fit: LinearFit, rows: Array) -> Mask:
    return np.asarray(np.isfinite(fit.spread) & (_sums(rows, slice(None)).scanners > 0.5))


def _spreads(totals: CrossProducts, rows: Array) -> LinearFit:
    """The fit to the residuals' sizes, of one scan a person."""
    design = totals.design[int(totals.repeated) :].sum(axis=0, keepdims=True)
    terms = design.shape[1]
    sums = rows[None, :terms], rows[None, terms]
    return least_squares(
        CrossProducts(totals.people, totals.people, totals.scanners, design, *sums)
    )
