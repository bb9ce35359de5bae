"""`pcle relabel`, `pcle remove` and `pcle share`."""

import logging
from argparse import Namespace

from pcle_torch.atlas.edits.outcome import Edit
from pcle_torch.atlas.edits.relabelling import relabel
from pcle_torch.atlas.edits.removing import remove
from pcle_torch.atlas.edits.sharing import share
from pcle_torch.cli.config import make_settings
from pcle_torch.cli.opening import make_importable
from pcle_torch.cli.terminal import say
from pcle_torch.errors import InputError, listing
from pcle_torch.settings import Settings

log = logging.getLogger(__name__)


def run(arguments: Namespace) -> None:
    overrides = vars(arguments).get("overrides", [])
    for override in overrides:
        if not override.lstrip("+").startswith("cache=" if "patient" in arguments else "data."):
            raise InputError(f"{override}: this is no key of `pcle {arguments.command}`.")
    settings = make_settings([f"device={arguments.device}", *overrides])
    settings.deep.folder, settings.allow = arguments.model, arguments.allow
    make_importable(arguments.config_dir)
    {"relabel": _relabel, "remove": _remove, "share": _share}[arguments.command](
        arguments, settings
    )


def _relabel(arguments: Namespace, settings: Settings) -> None:
    edit = relabel(arguments.atlas, arguments.table, settings)
    _show(edit, "Relabelled", "Still fitted on the old labels")
    if edit.cases:
        say("Correct the cohort's table too, or the next training brings the old labels back.")


def _remove(arguments: Namespace, settings: Settings) -> None:
    named = {name: getattr(arguments, name) for name in ("patient", "case", "ratings", "key")}
    edit = remove(arguments.atlas, settings, **named)
    _show(edit, "Removed", "These fitted parts learned from them")
    if not edit.stale:
        say("They were added after training, so no fitted part learned from them.")
    for title, places in (("Also erased from, or deleted:", edit.erased), ("Left:", edit.left)):
        if places:
            say("\n  ".join([title, *map(str, dict.fromkeys(places))]))
    say(
        "Your cohort's tables and files, and exports, saved pages and copies elsewhere, were not "
        "changed. Take these cases out of the table before you train again."
    )


def _share(arguments: Namespace, settings: Settings) -> None:
    images = not arguments.no_images
    key = share(arguments.atlas, arguments.folder, settings, images=images, key=arguments.key)
    say(f"Atlas with pseudonyms{'' if images else ' and no images'}: {arguments.folder}")
    say(f"The key, which is not for sharing: {key}")
    say("Labels, concepts and the arguments of your own modules are kept as they are written.")
    if images:
        say("Text that is burned into a field of view or a histology image is still there.")


def _show(edit: Edit, verb: str, stale: str) -> None:
    for warning in edit.warnings:
        log.warning(warning)
    count = len(edit.cases)
    names = f": {listing(edit.cases, ', ')}" if count else ", since the table changes nothing"
    say(f"{verb} {count} case{'s' * (count != 1)}{names}.")
    if edit.refitted:
        say(f"Refitted: {', '.join(edit.refitted)}.")
    if edit.stale:
        say(f"{stale}, until the next training: {', '.join(edit.stale)}.")
