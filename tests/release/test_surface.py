from pathlib import Path

from tests.release.surface import surface


def test_nothing_that_was_promised_is_gone():
    """Add lines to surface.txt at a release. Never remove one: users' scripts rely on it."""
    promised = Path(__file__).with_name("surface.txt").read_text("utf-8").splitlines()
    assert promised
    assert not set(promised) - set(surface())
