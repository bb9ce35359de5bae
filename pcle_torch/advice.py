"""Remedies that name a flag, a key or a column, each with its wording for a page's reader.

A message is text by the time that it is shown, and may have lain in the cache. So it is always
written for the terminal, and a page passes it through `plainly`.
"""

from enum import Enum


class Advice(Enum):
    """As text, it is what the terminal says."""

    GIVE_SIZE = (
        "Give the probe's field of view with --field-um or a field_um column, or the pixel size "
        "with --pixel-size-um or a pixel_size_um column.",
        "Check this scale against the probe's field of view.",
    )
    GIVE_OUTLINE = (
        "Leave it out, or give its outline in the `mask` column.",
        "Choose a recording that shows tissue.",
    )
    CHECK_OUTLINE = (
        "See its outline with `pcle check --html`, and give a mask if it is wrong.",
        "Check that the mosaic shows all of the tissue, and nothing else.",
    )
    INSTALL_DICOM = (
        "reading DICOM needs pydicom. Install it with: pip install 'pcle_torch[dicom]'",
        "this app was installed without DICOM. Export a video, or tell the person who runs it.",
    )
    FREE_MEMORY = (
        "Close other programs that use it, lower mosaic.canvas, or set device=cpu.",
        "Try a shorter recording, or tell the person who runs this app.",
    )

    def __init__(self, terminal: str, page: str) -> None:
        self.terminal, self.page = terminal, page

    def __str__(self) -> str:
        return self.terminal


def plainly(message: str) -> str:
    """An error or a warning for someone who has only a page."""
    for advice in Advice:
        message = message.replace(advice.terminal, advice.page)
    return message
