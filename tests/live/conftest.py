import pytest

from pcle_torch import Atlas, Cohort
from tests.cohorts import quick_settings
from tests.web.serving import video_cohort


@pytest.fixture(scope="package")
def cohort(tmp_path_factory):
    return Cohort.read(video_cohort(tmp_path_factory.mktemp("videos"), 12))


@pytest.fixture(scope="package")
def atlas(cohort):
    """Of the textures `fine` and `coarse`, of which `coarse` is the diseased one."""
    settings = quick_settings()
    settings.data.positive = "coarse"
    return Atlas.fit(cohort, settings)
