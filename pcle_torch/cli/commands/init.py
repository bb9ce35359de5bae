"""`pcle init`."""

from argparse import Namespace

from pcle_torch.cli.terminal import say, show_table
from pcle_torch.cohort.drafting.draft import Row, draft_cohort

EXAMPLES = 8


def run(arguments: Namespace) -> None:
    draft = draft_cohort(arguments.folder, arguments.pattern, arguments.frames)
    if not arguments.dry_run:
        draft.save()
    show_table(Row._fields, draft.rows[:: -(-len(draft.rows) // EXAMPLES)])
    say("\n".join(["", *draft.notes, ""]))
    if arguments.dry_run:
        say(f"{len(draft.rows):,} recordings. Nothing was written.")
    else:
        say(f"{len(draft.rows):,} recordings: {draft.table}. Look it over, then run `pcle check`.")
