"""The views of the two papers: dense SIFT, and its baselines."""

from pcle_torch.io.files import fingerprint
from pcle_torch.nn import haralick, hh_sift, texton
from pcle_torch.nn.sift import DenseSIFT
from pcle_torch.pipeline.views.view import View
from pcle_torch.settings import Settings
from pcle_torch.settings.rules import as_list

AUTO_RADII = (8, 16, 30, 60)
"""What `sift.radii=auto` chooses among. Until it has, the first stands in."""


def sift_view(radius: int, step: int, oriented: bool, key: str = "sift.radii") -> View:
    return View(
        f"sift{radius}",
        fingerprint("sift", radius, step, oriented),
        radius,
        lambda: DenseSIFT(radius, step, oriented),
        f"the tissue is smaller than one descriptor, a disc {2 * radius} px across. "
        f"Leave it out, or train with a smaller {key}.",
    )


def sift_views(settings: Settings) -> list[View]:
    sift = settings.sift
    radii = AUTO_RADII[:1] if sift.radii == "auto" else sorted(as_list(sift.radii))
    return [sift_view(radius, sift.step, sift.oriented) for radius in radii]


def texton_view(settings: Settings) -> View:
    step = settings.texton.step
    return View(
        "texton",
        fingerprint("texton", step),
        texton.RADIUS,
        lambda: texton.Textons(step),
        f"the tissue is smaller than the texton filters, a disc {2 * texton.RADIUS + 1} px across. "
        "Leave it out, or choose another method.",
    )


def hh_sift_view(settings: Settings) -> View:
    return View(
        "hh_sift",
        fingerprint("hh_sift"),
        hh_sift.REACH * hh_sift.SCALES[1],
        hh_sift.HarrisHessianSIFT,
        "there is no Harris or Hessian point: the tissue is flat, or less than "
        f"{hh_sift.HarrisHessianSIFT.size} px across. Leave it out, or choose another method.",
    )


def haralick_view(settings: Settings) -> View:
    return View(
        "haralick",
        fingerprint("haralick"),
        haralick.WINDOW // 2,
        haralick.Haralick,
        f"the tissue does not fill half of a Haralick window, a square {haralick.WINDOW} px "
        "across. Leave it out, or choose another method.",
    )
