"""`pcle suggest`."""

import json
from argparse import Namespace
from dataclasses import asdict

from pcle_torch.cli.opening import open_atlas
from pcle_torch.cli.terminal import say, show_table
from pcle_torch.cohort.records import census
from pcle_torch.io.files import write_csv


def run(arguments: Namespace) -> None:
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
