"""The same as `pcle evaluate`."""

import sys

from pcle_torch.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
