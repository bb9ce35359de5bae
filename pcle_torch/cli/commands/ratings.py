"""`pcle ratings`."""

from argparse import Namespace
from collections import Counter
from pathlib import Path

from pcle_torch.cli.terminal import say, show_table
from pcle_torch.cohort.rated_tissue import HEADER, exported
from pcle_torch.errors import InputError
from pcle_torch.io.files import write_csv
from pcle_torch.io.ratings_file import FILE_NAME, is_store
from pcle_torch.rating.between_raters import agreements
from pcle_torch.rating.store import RatingStore, store_at, store_beside


def run(arguments: Namespace) -> None:
    store = _store(arguments.store)
    if arguments.mode and arguments.add is None:
        raise InputError("--mode is for one rater. Name them with --add NAME.")
    if arguments.csv and (is_store(arguments.csv) or arguments.csv.is_dir()):
        raise InputError(f"--csv {arguments.csv}: this is a store or a folder. Name a .csv file.")
    if arguments.add is None and not store.path.exists():
        raise InputError(
            f"{store.path}: there are no ratings here. Add a rater with --add NAME, or name the "
            "file that `pcle serve --ratings` was given."
        )
    if arguments.revoke is not None:
        store.revoke(arguments.revoke)
        say(f"The link of {arguments.revoke} is closed. Their ratings stay.")
    if arguments.add is not None:
        if known := store.named(arguments.add):
            link = "their link" if known.secret else "gets a new link for the revoked one"
            say(f"{known.name} is a rater already, keeps their ratings and {link}.")
        rater = store.add_rater(arguments.add, arguments.mode)
        say(f"{rater.name} ({rater.mode}) rates at the app's address followed by")
        say(f"/rate/{rater.secret}")
    if arguments.csv:
        rows = exported(store.ratings())
        write_csv(arguments.csv, HEADER, rows)
        say(f"{len(rows):,} ratings: {arguments.csv}")
    if arguments.add is None and arguments.revoke is None and not arguments.csv:
        _describe(store)


def _store(path: Path) -> RatingStore:
    if is_store(path) or path.is_file():
        return store_at(path)
    if (path / FILE_NAME).is_file():
        return store_at(path / FILE_NAME)
    from pcle_torch.atlas.store import locate

    return store_beside(locate(path))


def _describe(store: RatingStore) -> None:
    ratings = store.ratings()
    counts = Counter(rating.rater for rating in ratings)
    say(f"{store.path}: {len(ratings):,} ratings\n")
    show_table(
        ["rater", "mode", "ratings", "link"],
        (
            [r.name, r.mode, counts[r.name], f"/rate/{r.secret}" if r.secret else "revoked"]
            for r in store.raters()
        ),
    )
    if found := agreements(ratings):
        say()
        show_table(
            ["rater", "and", "shared pairs", "same score", "same side", "weighted kappa"],
            (
                [first, second, pairs, f"{same:.0%}", f"{side:.0%}", k if k is None else f"{k:.2f}"]
                for first, second, pairs, same, side, k in found
            ),
        )
