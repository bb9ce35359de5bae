"""Run a pcle command on the pretend GPU, and list what it cost by source line."""

import sys

from tests.pretend import ledger
from tests.pretend.device import install

if __name__ == "__main__":
    install()
    from pcle_torch.cli.main import main

    with ledger.counting() as counts:
        status = main(sys.argv[1:])
    print(ledger.by_line(counts), file=sys.stderr)
    sys.exit(status)
