"""Mosaics that undo the scan's shear and the tissue's deformation."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from pcle_torch.cli.main import main
from pcle_torch.io.encoding import write_video
from pcle_torch.mosaic.deform import adjust, stretch
from pcle_torch.mosaic.deform.warps import TERMS, Warps, identity
from tests.mosaic.scans import (
    likeness_to_tissue,
    misplacement,
    neighbour_distances,
    scanned,
    swaying,
    watch_painting,
)
from tests.mosaic.videos import film, stitch, texture

TISSUE = texture(0, (360, 480))
EIGHT = swaying(240 + 180j, 110 + 50j, 48)


@cache
def scan(shear=(0, 0), squeeze=0.0):
    return scanned(TISSUE, EIGHT, 48, 128, shear, squeeze=squeeze)


@pytest.mark.parametrize("shear", [(0, 0.9), (0, -0.5), (0.7, 0)], ids=str)
def test_the_shear_is_found_and_undone(shear, device):
    (found,), _ = stitch(scan(shear), device)
    assert found.shear == pytest.approx(shear, abs=0.08)
    assert likeness_to_tissue(found, TISSUE, EIGHT) > 0.95
    assert misplacement(found, EIGHT) < 1.5
    assert found.residual < 0.5


def test_no_shear_is_found_where_there_is_none():
    (found,), _ = stitch(scan())
    assert found.shear == (0, 0)
    assert likeness_to_tissue(found, TISSUE, EIGHT) > 0.98


def test_rigid_motion_undoes_nothing():
    (found,), _ = stitch(scan((0, 0.9)), motion="rigid")
    assert found.shear is found.residual is None
    assert likeness_to_tissue(found, TISSUE, EIGHT) < 0.7


def test_deformed_frames_come_to_agree_and_show_no_shear(monkeypatch):
    painted, medians = watch_painting(monkeypatch), []
    for motion in ("rigid", "deformable"):
        painted.clear()
        (found,), _ = stitch(scan(squeeze=1.5), motion=motion)
        medians.append(np.median(neighbour_distances(painted, side=24, reach=8)))
    assert medians[1] < medians[0] / 2
    assert found.shear == (0, 0)


def test_tissue_that_creeps_under_a_steady_probe_is_no_shear():
    frames = scanned(TISSUE, lambda time: 100 + 180j + 4 * time, 70, 128, squeeze=1.5)
    (found,), _ = stitch(frames)
    assert found.shear == (0, 0)


def test_the_path_meets_itself_where_it_crosses():
    (found,), _ = stitch(scan((0, 0.9), 1.5))
    centres = np.array(found.centres) @ [1, 1j]
    assert abs(centres[24] - centres[0]) < 1


def test_a_later_mosaic_at_a_steady_speed_takes_the_shear_of_the_earlier():
    def line(time):
        return 100 + 180j + 14 * time

    other = texture(1, (360, 480))
    steady = scanned(other, line, 16, 128, (0, 0.9))
    (_, later), _ = stitch(np.concatenate([scan((0, 0.9)), steady]))
    assert later.shear == pytest.approx((0, 0.9), abs=0.08)
    assert likeness_to_tissue(later, other, lambda time: line(time - 48)) > 0.9


@pytest.mark.parametrize("noise", [0.03, 0.12])
def test_weak_texture_stays_whole_and_is_placed_as_well_as_by_rigid_motion(noise):
    faint = 0.45 + (TISSUE - 0.45) * np.clip(abs(np.arange(480) - 240) / 60 - 0.5, 0.15, 1)
    path = 100 + 180j + 9 * np.arange(30)
    frames = film(faint, path, size=128, pattern=0, noise=noise)
    both = stitch(frames)[0], stitch(frames, motion="rigid")[0]
    for ours, rigid in zip(*both, strict=True):
        mask = ours.mosaic.mask.numpy()
        assert ndimage.label(mask)[1] == 1
        assert np.array_equal(mask, ndimage.binary_fill_holes(mask))
        assert mask.sum() == pytest.approx(int(rigid.mosaic.mask.sum()), rel=0.02)
        assert misplacement(ours, path.take) < misplacement(rigid, path.take) + 0.5


def test_a_fit_that_makes_things_worse_is_dropped(monkeypatch):
    def astray(fit, matches, links, fresh):
        moved = fit.warps.coefficients.copy()
        moved[::2, 0] += 0.5
        fit.warps = replace(fit.warps, coefficients=moved)

    monkeypatch.setattr(adjust.Adjustment, "step", astray)
    (found,), (rigid,) = (stitch(scan()[:12], motion=each)[0] for each in ("deformable", "rigid"))
    assert found.shear is None
    assert found.residual < 0.5
    assert found.angles == rigid.angles
    assert np.allclose(np.diff(found.centres, axis=0), np.diff(rigid.centres, axis=0))


def test_no_warp_folds_however_wild_its_fit():
    rng = np.random.default_rng(0)
    wild = identity(50) + 40 * rng.normal(size=(200, TERMS, 2)) @ [1, 1j]
    warps = Warps(wild, np.zeros(200), 50).unfolded()
    points = 48 * np.sqrt(rng.random(300)) * np.exp(2j * np.pi * rng.random(300))
    places = warps.forward(points)
    across, down = (warps.forward(points + step) - places for step in (0.01, 0.01j))
    assert ((across.conj() * down).imag > 0).all()
    assert abs(warps.backward(places) - points).max() < 0.5


def test_a_probe_that_goes_to_and_fro_keeps_few_frames_and_counts_its_tissue_once(monkeypatch):
    (whole,), _ = stitch(scan())
    monkeypatch.setattr(stretch, "MOST_FRAMES", 20)
    pieces, _ = stitch(np.concatenate([scan(), scan()[:24]]))
    fresh = sum(int((m.mosaic.mask if m.fresh is None else m.fresh).sum()) for m in pieces)
    assert len(pieces) > 1
    assert fresh == pytest.approx(int(whole.mosaic.mask.sum()), rel=0.08)


def test_the_listing_reports_the_residual_and_the_shear(tmp_path):
    write_video(tmp_path / "scan.mp4", scan((0, 0.9)), 12, quality=10)
    main(["mosaic", str(tmp_path / "scan.mp4"), "--output", str(tmp_path), "--device", "cpu"])
    (entry,) = json.loads((tmp_path / "mosaics.json").read_text())["mosaics"]
    assert entry["shear"] == pytest.approx({"x": 0, "y": 0.9}, abs=0.08)
    assert 0 < entry["residual"] < 0.5
