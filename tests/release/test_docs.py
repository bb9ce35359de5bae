"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import sys
from pathlib import Path

import pytest
from PIL import Image

import pcle_torch
from pcle_torch.cli.arguments import parse
from pcle_torch.cli.config import Composition
from tests.cohorts import SIGMAS, texture, write_rows
from tests.release.surface import METHODS, surface
from tests.web.serving import probe_video

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"(?:^|\s|/)(?:pcle |-m pcle_torch |(?=(?:train|evaluate)\.py ))(.+)")
PLACEHOLDER = re.compile(r"=[A-Z]+$|…")


def blocks(page, *languages):
    return [code for kind, code in FENCE.findall(page.read_text("utf-8")) if kind in languages]


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    """The working folder, with the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    Path("my-cohort").mkdir()
    labels = ["fine", "coarse"] * 5
    for number, label in enumerate(labels):
        Image.fromarray(texture(SIGMAS[label], number, 200)).save(f"my-cohort/{number}.png")
    rows = [{"path": f"{n}.png", "patient": n, "label": label} for n, label in enumerate(labels)]
    write_rows(Path("my-cohort/cases.csv"), rows)
    for name in ("polyp.png", "mosaic.tif"):
        Image.fromarray(texture(1, 99, 200)).save(name)
    probe_video(Path("colon.mp4"), "fine", 0, frames=100, side=64).rename("colon.mpeg")


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_python_runs(page, users_folder):
    names = {}
    for code in blocks(page, "python"):
        exec(compile(code, page.name, "exec"), names)


def test_the_commands_are_understood(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(sys, "path", list(sys.path))  # --config-dir adds to it
    known, count = set(surface()), 0
    for page in PAGES:
        lines = "".join(blocks(page, "", "sh", "bash")).replace("\\\n", " ").splitlines()
        for found in filter(None, map(COMMAND.search, lines)):
            name, *words = shlex.split(found[1], comments=True)
            arguments = parse([name.removesuffix(".py"), *words])
            sweep, folder = vars(arguments).get("multirun"), vars(arguments).get("config_dir")
            if "overrides" in arguments:
                assert Composition(name, arguments.overrides, folder, sweep=bool(sweep)).settings()
            count += 1
        for mention in re.findall(r"`pcle ([a-z][^`]*)`", prose(page)):  # these may be fragments
            name, *words = shlex.split(mention)
            flags = [f"pcle {name} {word}" for word in words if word.startswith("-")]
            assert {f"pcle {name}", *flags} <= known, (page.name, mention)
            keys = [word for word in words if "=" in word and not PLACEHOLDER.search(word)]
            if keys and name in ("train", "evaluate"):
                assert Composition(name, keys, sweep="-m" in words).settings()
    assert count > 10


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken


def test_every_public_name_has_its_place():
    text = (ROOT / "docs" / "reference" / "python.md").read_text("utf-8")
    sections = dict(part.split("\n", 1) for part in text.split("\n## ")[1:])
    assert sections.keys() == set(pcle_torch.__all__)
    for name, methods in METHODS.items():
        for method in set(methods.split()) - {"forward"}:
            assert f"{method}(" in sections[name], (name, method)
