import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests.support import missing

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the device that tensor tests run on")


@pytest.fixture(scope="session")
def device(request):
    torch.backends.cudnn.allow_tf32 = False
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
