"""`python -m benchmarks [NAME ...]` runs every CPU benchmark, or the named ones."""

import subprocess
import sys

NAMES = (
    "job",
    "floors",
    "launches",
    "sift",
    "chi2",
    "kmeans",
    "memory",
    "video",
    "metric",
    "filters",
    "embedding",
    "accuracy",
    "calibration",
    "lesions",
    "live",
    "web",
    "scale",
)

if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:  # a process each, so that none inherits another's memory
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
