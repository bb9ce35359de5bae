"""`pcle export`."""

from argparse import Namespace

from pcle_torch.atlas.export import export
from pcle_torch.cli.opening import open_atlas
from pcle_torch.cli.terminal import say


def run(arguments: Namespace) -> None:
    atlas = open_atlas(arguments)
    names = export(atlas, arguments.folder, distances=not arguments.no_distances)
    kind = "simulated cases" if atlas.simulated else "cases"
    say(f"Exported {len(atlas)} {kind} to {arguments.folder}: {', '.join(names)}")
