"""`pcle suggest`."""

import json
import re
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from pcle_torch.cli.opening import open_atlas
from pcle_torch.cli.terminal import say, show_table
from pcle_torch.cohort.records import census
from pcle_torch.errors import InputError
from pcle_torch.io.files import write_csv


def run(arguments: Namespace) -> None:
    if arguments.csv:
        _refuse_work(arguments.csv)
    atlas = open_atlas(arguments)
    found = atlas.suggest(arguments.top)
    if arguments.csv:  # with no vote, which would sway whoever fills it in
        write_csv(arguments.csv, ["id", "label"], ([case.id, None] for case in found))
    if arguments.json:
        print(json.dumps([asdict(case) for case in found], indent=2, allow_nan=False))
        return
    say(f"The atlas has {census(atlas.index.cases, atlas.simulated)}.")
    if not found:
        say("Every case has a label.")
        return
    show_table(
        ["rank", "case to label", "patient", "neighbours' vote", "doubt"],
        ([n, x.id, x.patient, x.vote, f"{x.doubt:.2f}"] for n, x in enumerate(found, 1)),
    )


def _refuse_work(file: Path) -> None:
    """Only a list that nobody has filled in is replaced."""
    if file.is_file() and not re.fullmatch(rb"(id,label\r?\n(.*,\r?\n)*)?", file.read_bytes()):
        raise InputError(f"--csv {file}: it may hold labels, which would be lost. Name a new file.")
