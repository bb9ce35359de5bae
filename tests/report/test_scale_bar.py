import pytest

from pcle_torch.report.scale_bar import pixel_bar, scale_bar


@pytest.mark.parametrize(
    ("width", "pixel_size", "label", "pixels"),
    [
        (400, 1.0, "100 µm", 100),
        (399, 1.0, "50 µm", 50),
        (576, 0.42, "50 µm", 50 / 0.42),
        (5000, 2.0, "2 mm", 1000),
        (10, 0.1, "0.2 µm", 2),
    ],
)
def test_the_longest_round_length_that_fits(width, pixel_size, label, pixels):
    assert scale_bar(width, pixel_size) == (label, pytest.approx(pixels / width))


def test_an_unknown_scale_has_only_a_bar_in_pixels():
    assert pixel_bar(250) == ("50 pixels", 0.2)
    assert scale_bar(400, None) is None
