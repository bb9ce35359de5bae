"""Write a simulated cohort with precomputed features and no images: own_features.py DIR."""

import sys
from pathlib import Path

import numpy as np

folder = Path(sys.argv[1])
folder.mkdir(parents=True)
(folder / "SIMULATED.txt").write_text("Random numbers. This file marks results as simulated.\n")
rng = np.random.default_rng(0)
centres = {"benign": rng.normal(size=32), "neoplastic": rng.normal(size=32)}
lines = ["id,patient,label,features:mine"]
for case in range(40):
    patient = case // 2
    label = list(centres)[patient % 2]
    np.save(folder / f"{case}.npy", centres[label] + rng.normal(size=32))  # your features here
    lines.append(f"{case},{patient},{label},{case}.npy")
(folder / "cases.csv").write_text("\n".join(lines) + "\n")
