"""`python -m pcle_torch` is `pcle`."""

import sys

from pcle_torch.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
