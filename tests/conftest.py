import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from pcle_torch import Atlas, Cohort
from pcle_torch.cli.main import main
from tests.cohorts import quick_settings, texture_cohort
from tests.support import missing

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the device that tensor tests run on")


def pytest_configure(config):
    if config.getoption("--device") == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton


@pytest.fixture(scope="session")
def device(request):
    return torch.device(request.config.getoption("--device"))


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data. Without it a test skips, or fails where the data is required."""
    folder = Path(os.environ.get("PCLE_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not (folder / "glas").is_dir():
        missing(f"no real data in {folder}; set PCLE_TEST_DATA")
    return folder.resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep tests out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PCLE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def textures(tmp_path_factory):
    """A cohort folder of 16 cases in two plainly different classes. Do not change it."""
    return texture_cohort(tmp_path_factory.mktemp("textures"))


@pytest.fixture(scope="session")
def stored_atlas(textures, tmp_path_factory):
    """The folder of an atlas of `textures`. Do not change it."""
    atlas = Atlas.fit(Cohort.read(textures), quick_settings())
    return atlas.save(tmp_path_factory.mktemp("stored") / "atlas")


@pytest.fixture
def pcle(capsys):
    """Run a command in this process, and return its status, standard output and standard error."""

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run
