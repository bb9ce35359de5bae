"""The package as others get it: from a wheel or a git URL, far from this checkout."""

import ast
import json
import os
import re
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from importlib.metadata import packages_distributions
from pathlib import Path

import httpx
import pytest

from tests.cohorts import QUICK

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def normal(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def test_every_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras, providers = project["optional-dependencies"], packages_distributions()
    for file in (ROOT / "pcle_torch").rglob("*.py"):
        tree = ast.parse(file.read_text("utf-8"))
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                # An extra may be imported on demand, or by the package that bears its name.
                usable = [
                    extra
                    for extra in ("cuda", "deep", "dicom", "web")
                    if node not in tree.body or extra in (file.parent.name, file.stem)
                ]
                declared = project["dependencies"] + [x for e in usable for x in extras[e]]
                names = [x.name for x in node.names] if type(node) is ast.Import else [node.module]
                tops = {name.partition(".")[0] for name in names}
                for top in tops - {"pcle_torch", *sys.stdlib_module_names}:
                    found = set(map(normal, providers.get(top, ())))
                    assert found & set(map(normal, declared)), f"{file} imports {top}"


def call(*words, cwd=None, env=None):
    done = subprocess.run(list(map(str, words)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree, without what git ignores."""
    folder = tmp_path_factory.mktemp("repository")
    listed = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    call(*git, "init")
    call(*git, "add", ".")
    call(*git, "commit", "--no-gpg-sign", "--message=Test")
    return folder


def install(source, home):
    """Install into a new environment that borrows this one's dependencies. Returns its packages."""
    venv.create(home, symlinks=True)
    call(*PIP, "install", *OFFLINE, "--ignore-installed", "--prefix", home, source)
    [packages] = home.glob("lib/python*/site-packages")
    # The .pth files in a folder named so are not read, and one of them leads to the checkout.
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return packages


@pytest.mark.acceptance
@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_the_installed_commands_work_from_an_empty_folder(kind, repository, textures, tmp_path):
    source = f"git+{repository.as_uri()}"
    if kind == "wheel":
        call(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, repository)
        [source] = tmp_path.glob("*.whl")
    packages, empty = install(source, tmp_path / "home"), tmp_path / "empty"
    empty.mkdir()
    python = tmp_path / "home" / "bin" / "python"
    pcle = [python, python.with_name("pcle")]
    away = {"cwd": empty, "env": {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}}

    code = "import sys, pcle_torch; print(pcle_torch.__file__, *sys.path, sep='\\n')"
    origin, *paths = call(python, "-c", code, **away).splitlines()
    assert Path(origin) == packages / "pcle_torch" / "__init__.py"
    assert str(ROOT) not in paths
    for own, installed in (("pcle_torch", "pcle_torch"), ("conf", "pcle_torch/conf")):
        for file in (repository / own).rglob("*.*"):
            assert (packages / installed / file.relative_to(repository / own)).exists()

    keys, image = [f"data.cohort={textures}", "output=out", *QUICK], textures / "p0-0.png"
    call(*pcle, "train", *keys, **away)
    call(*pcle, "evaluate", *keys, "protocol=kfold", "protocol.folds=2", **away)
    metrics = json.loads((empty / "out" / "metrics.json").read_bytes())
    assert metrics["methods"]["dense_sift"]["svm_accuracy"] > 0.9
    assert "dense_sift" in (empty / "out" / "report.html").read_text("utf-8")
    printed = call(*pcle, "query", "out/atlas", image, "--json", "--html", "query.html", **away)
    assert json.loads(printed)[0]["neighbours"][0]["id"] == "p0-0"
    assert "p0-0" in (empty / "query.html").read_text("utf-8")

    serve = [*pcle, "serve", "out/atlas", "--port", "0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True, **away) as app:
        try:
            origin = app.stdout.readline().split()[1].partition("/?")[0]
            with httpx.Client(base_url=origin, timeout=120, trust_env=False) as client:
                view = re.search(r'href="(/view/[^"]+)"', client.get("/cases").text)[1]
                for page in ("/", "/cases", "/raters", view):
                    assert "pCLE atlas" in client.get(page).raise_for_status().text
                for file in (repository / "pcle_torch" / "web" / "static").iterdir():
                    assert client.get(f"/static/{file.name}").content == file.read_bytes()
        finally:
            app.terminate()
