"""A pytest plugin for the `check_*.py` files here, which need the pretend GPU.

python -m pytest -p tests.pretend.plugin tests/pretend/check_memory.py
"""

import pytest

from tests.pretend.device import install

DEVICE = install()


@pytest.fixture(scope="session")
def gpu():
    return DEVICE
