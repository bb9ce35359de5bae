"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient
from PIL import Image

import pcle_torch
from pcle_torch import nn
from pcle_torch.cli.arguments import parse
from pcle_torch.cli.config import Composition
from tests.cohorts import SIGMAS, texture, write_rows
from tests.release.surface import METHODS, surface
from tests.web.serving import probe_video

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIALS = [page for page in PAGES if page.parent.name == "tutorials"]
RECIPES = [page for page in PAGES if page not in TUTORIALS]
API = ROOT / "docs" / "reference" / "python.md"
ENTRY = re.compile(r"^::: (\S+)\n((?: .*\n)*)", re.MULTILINE)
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


@pytest.mark.parametrize("page", [p for p in RECIPES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_python_runs(page, users_folder):
    names = {}
    for code in blocks(page, "python"):
        exec(compile(code, page.name, "exec"), names)


def sessions(code):
    """Each command of a console block, and the output that is shown for it."""
    return re.findall(r"^\$ (.+)\n((?:[^$].*\n|\n)*)", code, re.MULTILINE)


def wording(text):
    """Its words, which do not vary between machines as its numbers may."""
    return set(re.findall(r"[A-Za-z_]{3,}", text))


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda p: p.name)
def test_a_tutorial_runs_and_prints_what_it_shows(page, pcle, tmp_path, monkeypatch):
    def visit(app):
        TestClient(app, base_url="http://127.0.0.1").get("/cases").raise_for_status()
        return SimpleNamespace(run=lambda sockets: None)

    monkeypatch.setattr("pcle_torch.web.server.server_for", visit)
    monkeypatch.chdir(tmp_path)
    names, ran = {}, 0
    for kind, code in FENCE.findall(page.read_text("utf-8")):
        if kind == "python":
            exec(compile(code, page.name, "exec"), names)
        for command, shown in sessions(code) if kind == "console" else ():
            _, *words = shlex.split(command)
            status, printed, errors = pcle(*words, *["--port=0"] * (words[0] == "serve"))
            assert status == 0, errors
            assert wording(shown) <= wording(printed), printed
            assert all(x in printed for x in re.findall(r"Estimated class: \w+", shown)), printed
            ran += 1
    assert ran and names


def test_the_readme_shows_the_first_tutorials_output():
    [block] = blocks(PAGES[0], "console")
    assert block in blocks(ROOT / "docs" / "tutorials" / "first-atlas.md", "console")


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
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings} | {
        name for name, _ in ENTRY.findall(prose(page))
    }


def test_the_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken


def test_the_files_that_are_named_exist():
    folders = "benchmarks|examples|pcle_torch|tests"
    named = {x for page in PAGES for x in re.findall(rf"`((?:{folders})/[\w./-]*)`", prose(page))}
    assert len(named) > 10
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_every_page_is_on_the_first():
    linked = re.findall(r"\]\(([^)#]+\.md)", prose(ROOT / "docs" / "index.md"))
    assert {ROOT / "docs" / name for name in ["index.md", *linked]} == set(PAGES[1:])


def test_every_public_name_has_an_entry():
    entries = dict(ENTRY.findall(prose(API)))
    for module in (pcle_torch, nn):
        for name in module.__all__:
            home = nn if name in nn.__all__ else module
            options = entries[f"{home.__name__}.{name}"]
            assert getattr(module, name).__doc__, name
            assert set(METHODS.get(name, "").split()) <= set(re.findall(r"\w+", options)), name


def test_every_command_and_flag_is_in_the_reference():
    parts = prose(ROOT / "docs" / "reference" / "commands.md").split("\n## ")[1:]
    *sections, shared = parts
    listed = set()
    for section in sections:
        for name in re.findall(r"`pcle (\w+)`", section.partition("\n")[0]):
            rows = section + shared * (f"`{name}`" in shared.partition("also take")[0])
            cells = "".join(re.findall(r"^\| (`-[^|]+)", rows, re.MULTILINE))
            flags = re.findall(r"`(-[\w-]+)", cells)
            listed |= {f"pcle {name}", *(f"pcle {name} {flag}" for flag in flags)}
    assert listed == {line for line in surface() if line.startswith("pcle ")}
