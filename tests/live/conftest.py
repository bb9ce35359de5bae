import pytest

from tests.live.probes import lesion_atlas


@pytest.fixture(scope="session")
def atlas(tmp_path_factory):
    return lesion_atlas(tmp_path_factory.mktemp("videos"))
