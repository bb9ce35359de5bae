"""The same as `pcle train`."""

import sys

from pcle_torch.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
