"""Generated brain-like volumes with known truth, at any resolution. None is from a real person.

A person's image is

    bias_s · (tissue^contrast_s · (1 + shared modes + own field) − atrophy · planted) + noise

where the scanner of site s gives the smooth bias field and the contrast. Atrophy grows with age
and with the diagnosis, and reaches only the planted region, in both medial temporal lobes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from multibrain_core.images.geometry import Geometry, Grid, Suffix
from multibrain_core.images.write import save_map
from multibrain_core.system.files import write_whole
from multibrain_core.values import VoxelArray

FIELD_OF_VIEW = np.array([170, 205, 160])
"""Millimetres."""

MEAN_AGE, AGE_SPREAD = 68.0, 8.0
CLASSES = ("control", "patient")
MODES = 8


@dataclass(frozen=True)
class Brains:
    """A generator of brain-like volumes, with atrophy planted in one region."""

    shape: tuple[int, int, int] = (40, 48, 38)
    seed: int = 0
    atrophy: float = 0.08
    """The share of the planted region's tissue lost in 8 years, or with the disease."""
    modes: float = 0.05
    """The spread of anatomy along a few patterns that everyone shares."""
    own: float = 0.02
    """The spread of each person's own smooth field."""
    noise: float = 0.05
    scanners: float = 1
    """How much bias fields and contrast differ. 0 switches that off."""
    stripped: bool = True
    """Whether everything outside the head is 0, or else noise."""

    @cached_property
    def geometry(self) -> Geometry:
        steps = FIELD_OF_VIEW / self.shape
        affine = np.diag([*steps, 1])
        affine[:3, 3] = (steps - FIELD_OF_VIEW) / 2
        return Geometry(grids=(Grid(suffix=".nii", shape=self.shape, affine=affine.tolist()),))

    @cached_property
    def inside(self) -> VoxelArray:
        return self._depth < 1

    @cached_property
    def planted(self) -> VoxelArray:
        z, y, x = self._axes
        return ((np.abs(x) - 0.36) ** 2 + (y + 0.08) ** 2 / 2.2 + (z + 0.3) ** 2 < 0.04).ravel()

    def write(self, folder: Path, sizes: Sequence[int], suffix: Suffix = ".nii") -> None:
        """One folder a site, with subjects.csv, maps/ and site.toml."""
        geometry = Geometry(grids=(self.geometry.grids[0].replace(suffix=suffix),))
        for number, size in enumerate(sizes):
            site, people = folder / f"site{number:02}", self.people(number, size)
            for subject, image in zip(people.subject, self.images(number, people), strict=True):
                save_map(image, geometry, site / "maps", subject)
            write_whole(site / "subjects.csv", people.to_csv(index=False).encode())
            write_whole(site / "site.toml", f'images = "maps/{{subject}}{suffix}"\n'.encode())

    def people(self, site: int, size: int) -> pd.DataFrame:
        rng = np.random.default_rng([self.seed, 1, site])
        age = MEAN_AGE + rng.normal(0, 3) + AGE_SPREAD * rng.standard_normal(size)
        return pd.DataFrame(
            {
                "subject": [f"site{site:02}-{number:04}" for number in range(size)],
                "age": age.round(1),
                "sex": rng.permutation(np.resize(["F", "M"], size)),
                "diagnosis": rng.permutation(np.resize(CLASSES, size)),
            }
        )

    def images(self, site: int, people: pd.DataFrame) -> Iterator[VoxelArray]:
        rng = np.random.default_rng([self.seed, 2, site])
        bias = np.exp(0.05 * self.scanners * self._field(rng.standard_normal((3, 3, 3))))
        seen = bias * self._tissue ** float(np.exp(0.1 * self.scanners * rng.standard_normal()))
        modes = np.random.default_rng([self.seed, 0]).standard_normal((MODES, 4, 4, 4))
        for age, diagnosis in zip(people.age, people.diagnosis, strict=True):
            coarse = self.own * rng.standard_normal((8, 8, 8))
            shared = np.tensordot(rng.standard_normal(MODES), modes, 1)
            coarse[:4, :4, :4] += self.modes * np.sqrt(8 / MODES) * shared
            loss = (age - MEAN_AGE) / AGE_SPREAD + CLASSES.index(diagnosis) + rng.normal(0, 0.3)
            image = self._field(coarse) + 1
            image[self.planted] -= self.atrophy * loss
            image *= seen
            image += self.noise * rng.standard_normal(len(image), np.float32)
            yield image * self.inside if self.stripped else image

    @cached_property
    def _axes(self) -> tuple[VoxelArray, ...]:
        """z, y and x from −1 to 1, shaped so that x varies fastest."""
        return np.ix_(*(np.linspace(-1, 1, n, dtype=np.float32) for n in self.shape[::-1]))

    @cached_property
    def _depth(self) -> VoxelArray:
        """0 in the middle of the brain, and 1 on its surface."""
        z, y, x = self._axes
        return np.sqrt((x * (1 + 0.1 * y) / 0.86) ** 2 + (y / 0.9) ** 2 + (z / 0.82) ** 2).ravel()

    @cached_property
    def _tissue(self) -> VoxelArray:
        """Like a map of grey matter: a folded ribbon, white matter, a fissure and ventricles."""
        z, y, x = self._axes
        folds = (np.sin(14 * x + 3 * y) * np.sin(15 * y + 2 * z) * np.cos(13 * z + x)).ravel()
        ribbon = expit(40 * (self._depth - 0.72 + 0.16 * folds))
        ventricles = ((np.abs(x) - 0.13) / 0.1) ** 2 + (y / 0.36) ** 2 + ((z - 0.1) / 0.13) ** 2
        fluid = expit(6 * (ventricles - 1)) * (1 - np.exp(-((x / 0.03) ** 2)) * (z > 0.2))
        grey = np.maximum(ribbon, self.planted)
        return (0.1 + (0.3 + 0.55 * grey) * fluid.ravel()) * self.inside

    def _field(self, coefficients: np.ndarray) -> VoxelArray:
        """A sum of cosines, whose variance is about that of one coefficient."""
        field = (coefficients / np.sqrt(coefficients.size)).astype(np.float32)
        for length, waves in zip(self.shape[::-1], coefficients.shape, strict=True):
            angles = np.outer(np.arange(waves), np.linspace(0, np.pi, length))
            field = np.tensordot(field, (np.sqrt(2) * np.cos(angles)).astype(np.float32), (0, 0))
        return field.ravel()
