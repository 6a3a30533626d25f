"""Harmonised images, against neuroCombat on the voxels."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from harmonising import LEVELS, design_of, harmonisation_study, neurocombat, notes
from helpers import multibrain
from imaging import Imaged, run_folders, volume

from multibrain_core.images.blocks import places

pytestmark = pytest.mark.slow


def images(folder, people):
    return np.array([volume(folder / "harmonised" / f"{each}.nii") for each in people.subject])


def test_images_equal_neurocombat_in_the_study_and_offline(tmp_path, monkeypatch):
    # The first block is then all background.
    monkeypatch.setattr("multibrain_core.images.blocks.MOST_BLOCK", 150)
    imaged = Imaged.of()
    data = imaged.write(tmp_path / "data")
    done = run_folders(harmonisation_study(features="images"), data)
    blocks = done.outcome.models["harmonisation"].standard.blocks
    used = np.concatenate([each.voxel_range.start + places(each.kept) for each in blocks])
    people, rows = pd.concat(imaged.people), np.vstack([*imaged.rows.values()]).astype(float)
    site = people.index.get_level_values(0)
    rows[:, used] = neurocombat(rows[:, used], design_of(done, people), site)
    ours = [images(done.folder / "sites" / name, own) for name, own in imaged.people.items()]
    assert len(used) > 500
    np.testing.assert_allclose(np.vstack(ours), rows, atol=2e-4)

    model = done.folder / "models" / "harmonisation.npz"
    multibrain("export", model, data / "site1", "--out", tmp_path / "out")
    np.testing.assert_array_equal(images(tmp_path / "out", imaged.people["site1"]), ours[1])


def test_a_protected_term_leaves_the_controls_to_guide_and_later_visits_are_written(tmp_path):
    imaged = Imaged.of()
    data = imaged.write(tmp_path / "data")
    (data / "site0" / "site.toml").write_text('images = "maps/{subject}_{session}.nii"\n')
    for path in list((data / "site0" / "maps").iterdir()):
        path.rename(path.with_stem(f"{path.stem}_1"))
    nib.save(imaged.image(imaged.rows["site0"][0]), data / "site0" / "maps" / "site00-0000_2.nii")
    study = harmonisation_study(features="images", terms=["age", "diagnosis"], levels=LEVELS)
    done = run_folders(study, data)
    assert "20 people with diagnosis 'control'" in notes(done, "site0")
    assert not {"residual-products", "scanner-totals"} & done.results.released.keys()
    first, second = (
        done.folder / "sites/site0/harmonised" / f"site00-0000_ses-{n}.nii" for n in "12"
    )
    np.testing.assert_array_equal(volume(first), volume(second))
