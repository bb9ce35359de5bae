"""The commands and their arguments. Imports nothing heavy, so that help is instant."""

import argparse
import os
import re
from pathlib import Path

from pcle_torch.version import __version__

LOOPBACK = "127.0.0.1"
OVERRIDES_HELP = """\
common keys (--cfg shows them all):
  data.cohort=DIR      a folder with cases.csv; the simulated cohort by default
  output=DIR           where results go
  data.positive=LABEL  the diseased class
  protocol=kfold|lopo  with protocol.folds=N and protocol.repeats=N
  stages=[...]  method=NAME  methods=[...]  experiment=NAME
  descriptor=NAME  aggregation=NAME  logger=NAME  trainer.KEY=VALUE  hydra/launcher=NAME
  sift.radii=[60]  sift.step=20  words.count=100  device=auto  devices=1  seed=0
"""


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pcle",
        description="Search and classify confocal laser endomicroscopy recordings.",
        epilog="Research software, not a medical device.",
    )
    parser.add_argument("--version", action="version", version=f"pcle_torch {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    init = command("init", "draft FOLDER/cases.csv from the names of its folders and files")
    init.add_argument("folder", type=Path, metavar="FOLDER")
    init.add_argument(
        "--pattern", help="what the names mean: '<label>/<patient>/', 'im_<frame>_<patient>.png'"
    )
    init.add_argument(
        "--frames",
        action=argparse.BooleanOptionalAction,
        help="whether each subfolder of images is one video",
    )
    init.add_argument("--dry-run", action="store_true", help="show the draft, and write nothing")

    for name, summary in (
        ("train", "fit an atlas on a cohort"),
        ("evaluate", "cross-validate by patient, or score an atlas on an outside cohort"),
    ):
        job = command(name, summary, OVERRIDES_HELP)
        job.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
        job.add_argument("-m", "--multirun", action="store_true", help="sweep over KEY=A,B values")
        job.add_argument("-cd", "--config-dir", type=Path, help="a folder of your own configs")
        job.add_argument(
            "-c",
            "--cfg",
            nargs="?",
            const="job",
            choices=["job", "hydra", "all"],
            help="print the settings only",
        )
        job.add_argument("--repeat", type=Path, metavar="RUN", help="start from a run's settings")

    compare = command("compare", "rank evaluations or a sweep, with paired tests by patient")
    compare.add_argument("runs", nargs="+", metavar="RUN", help="output folders")
    compare.add_argument("--measure", metavar="NAME", help="rank by this (default svm_accuracy)")
    compare.add_argument("--method", action="append", metavar="NAME", help="only this; repeatable")
    compare.add_argument("--json", action="store_true", help="print JSON instead of a table")
    compare.add_argument(
        "--output", type=Path, default="outputs/compare", metavar="DIR", help="default %(default)s"
    )

    query = command("query", "find the cases most like new recordings, and estimate their class")
    _atlas_arguments(query)
    query.add_argument("files", nargs="+", metavar="FILE", help="recordings, or a cases table")
    query.add_argument("--top", type=int, default=5, help="neighbours to show (default 5)")
    query.add_argument(
        "--labelled", "--labeled", action="store_true", help="search labelled cases only"
    )
    query.add_argument("--json", action="store_true", help="print JSON instead of a table")
    query.add_argument("--csv", type=Path, metavar="FILE", help="also write a row a neighbour")
    query.add_argument("--html", type=Path, metavar="FILE", help="also write a page with images")
    _scale_arguments(query)
    _recording_arguments(query)
    query.add_argument(
        "--features",
        type=_named_file,
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="the file's precomputed features",
    )

    suggest = command("suggest", "list the unlabelled cases that are most worth labelling next")
    _atlas_arguments(suggest)
    suggest.add_argument("--top", type=int, default=10, help="how many (default 10)")
    suggest.add_argument("--json", action="store_true", help="print JSON instead of a table")
    suggest.add_argument("--csv", type=Path, metavar="FILE", help="also write a table to fill in")

    export = command("export", "write an atlas's signatures, concept scores and distances")
    _atlas_arguments(export)
    export.add_argument("folder", type=Path, metavar="DIR")
    export.add_argument("--no-distances", action="store_true", help="leave out the n×n matrix")

    serve = command("serve", "search, browse and rate in a browser")
    _atlas_arguments(serve)
    _serving_arguments(serve, 8000)

    watch = command("watch", "follow a probe: print the atlas's answers as frames come")
    _atlas_arguments(watch)
    watch.add_argument("source", metavar="SOURCE", help="a capture device, a stream or a file")
    watch.add_argument("--top", type=int, default=5, help="neighbours to show (default 5)")
    _scale_arguments(watch)
    watch.add_argument("--mask", type=Path, metavar="FILE", help="your own field of view")
    watch.add_argument(
        "--wait",
        type=float,
        metavar="SECONDS",
        help="how long to wait for a lost stream or device (default 60; with --port, no limit)",
    )
    _serving_arguments(watch, None)

    ratings = command("ratings", "list, add and revoke raters, and export their ratings")
    ratings.add_argument("store", type=Path, metavar="STORE_OR_ATLAS")
    ratings.add_argument("--csv", type=Path, metavar="FILE", help="write the ratings as a table")
    ratings.add_argument("--add", metavar="NAME", help="add a rater, and print their link")
    ratings.add_argument(
        "--mode", choices=["density", "nearest"], help="how --add's pairs are drawn"
    )
    ratings.add_argument("--revoke", metavar="NAME", help="close a rater's link")

    check = command("check", "list all of a cohort's problems, before any training")
    check.add_argument("cohort", type=Path, metavar="COHORT")
    check.add_argument("overrides", nargs="*", metavar="data.KEY=VALUE")
    check.add_argument("--quick", action="store_true", help="only open the recordings")
    check.add_argument("--html", type=Path, metavar="FILE", help="also draw each field of view")
    check.add_argument("-cd", "--config-dir", type=Path, help="a folder of your own configs")

    add = command("add", "index a cohort's cases in an atlas, without refitting it")
    _atlas_arguments(add)
    add.add_argument("cohort", type=Path, metavar="COHORT")
    add.add_argument("overrides", nargs="*", metavar="data.KEY=VALUE")

    relabel = command("relabel", "correct the labels and concepts of an atlas's cases")
    remove = command("remove", "erase a patient or a case from an atlas, its ratings and its runs")
    share = command("share", "write a copy of an atlas with pseudonyms and no identifiers")
    for edit in (relabel, remove, share):
        _atlas_arguments(edit)
        edit.set_defaults(module="edits")
    relabel.add_argument("table", type=Path, metavar="TABLE", help="with the columns id and label")
    relabel.add_argument("overrides", nargs="*", metavar="data.KEY=VALUE")
    remove.add_argument("overrides", nargs="*", metavar="cache=DIR")
    for flag in ("--patient", "--case"):
        remove.add_argument(flag, action="append", default=[], metavar="ID", help="may be repeated")
    remove.add_argument("--ratings", type=Path, metavar="FILE", help="a store that lies elsewhere")
    share.add_argument("folder", type=Path, metavar="DIR")
    share.add_argument("--no-images", action="store_true", help="leave out all pixels")
    for named in (query, export):
        named.add_argument("--pseudonyms", action="store_true", help="name cases as `share` does")
    for keyed in (query, export, remove, share):
        keyed.add_argument(
            "--key", type=Path, metavar="FILE", help="default: pseudonyms.csv beside the atlas"
        )

    mosaic = command("mosaic", "stitch recordings into mosaics")
    mosaic.add_argument("file", metavar="FILE", help="one or more recordings, or a cases table")
    mosaic.add_argument("overrides", nargs="*", metavar="mosaic.KEY=VALUE")
    mosaic.add_argument("--output", type=Path, required=True, metavar="DIR")
    _recording_arguments(mosaic)
    mosaic.add_argument("--device", default="auto", help="auto, cpu or cuda")

    simulate = command("simulate", "write the simulated cohort into a new folder")
    simulate.add_argument("folder", type=Path, metavar="DIR")
    for flag, kind, meaning in (
        ("--patients", int, "how many (default 24)"),
        ("--seed", int, "of all that is drawn (default 0)"),
        ("--field", int, "the field of view's diameter in pixels (default 288)"),
        ("--shear", float, "the share of a frame's time that its scan takes (default 0.9)"),
        ("--deformation", float, "of the tissue, as a share of the field (default 0.008)"),
        ("--lesion-share", float, "of each case's video; the rest is normal mucosa (default 1)"),
        ("--partial-queries", int, "queries of which a fifth is a lesion (default 1)"),
    ):
        simulate.add_argument(flag, type=kind, metavar="N" if kind is int else "X", help=meaning)
    simulate.add_argument(
        "--border",
        choices=["sweep", "lift", "jump"],
        help="how the probe meets a lesion that is part of a video (default: each in turn)",
    )
    return parser


def _scale_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pixel-size-um", type=float, metavar="X", help="micrometres a pixel")
    parser.add_argument(
        "--field-um", type=float, metavar="X", help="or the probe's field of view, such as 240"
    )


def _recording_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--start", type=float, metavar="SECONDS", help="use a video from here")
    parser.add_argument("--end", type=float, metavar="SECONDS", help="use a video up to here")
    parser.add_argument("--mask", type=Path, metavar="FILE", help="your own field of view")


def _atlas_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("atlas", type=Path, metavar="ATLAS")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    parser.add_argument("--model", metavar="DIR", help="where the deep view's weights are")
    parser.add_argument(
        "--allow", action="append", metavar="TARGET", help="let the atlas run this descriptor class"
    )
    parser.add_argument("-cd", "--config-dir", type=Path, help="the folder with that class's file")


def _serving_arguments(parser: argparse.ArgumentParser, port: int | None) -> None:
    without = "default %(default)s" if port else "without it, no page is served"
    parser.add_argument("--port", type=int, default=port, help=f"0 takes any ({without})")
    parser.add_argument("--host", default=LOOPBACK, help="any other address requires a token")
    parser.add_argument("--token", help="require this token; $PCLE_TOKEN does the same")
    parser.add_argument(
        "--ratings", type=Path, metavar="FILE", help="default: ratings.sqlite beside the atlas"
    )
    parser.add_argument(
        "--upload-mb", type=float, default=1024, metavar="X", help="the limit (default %(default)s)"
    )


def _named_file(text: str) -> tuple[str, Path]:
    name, _, file = text.partition("=")
    if not (name and file):
        raise argparse.ArgumentTypeError(f"{text}: write NAME=FILE, as in mine=case.npy")
    return name, Path(file)


def files_and_keys(words: list[str]) -> tuple[list[str], list[str]]:
    """The files among a command's words, and the overrides. A file may have = in its name."""
    key = re.compile(r"[+~]*[a-z_][\w./]*=|~[a-z_][\w.]*$")
    keys = [x for x in words[1:] if key.match(x) and not os.path.lexists(x)]
    return [word for word in words if word not in keys], keys


def parse(argv: list[str] | None) -> argparse.Namespace:
    """Parse a command line, in which flags may stand between the overrides."""
    parser = make_parser()
    arguments, rest = parser.parse_known_args(argv)
    listed = {"query": "files", "compare": "runs"}.get(arguments.command, "overrides")
    words = getattr(arguments, listed, None)
    if rest and (words is None or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if words is not None:
        words += rest
    return arguments
