"""Cluster the cases that `pcle export` wrote: read_export.py DIR."""

import csv
import sys
from pathlib import Path

import numpy as np
from sklearn.cluster import AgglomerativeClustering

folder = Path(sys.argv[1])
with (folder / "cases.csv").open(encoding="utf-8") as file:
    cases = list(csv.DictReader(file))
clustering = AgglomerativeClustering(2, metric="precomputed", linkage="average")
clusters = clustering.fit_predict(np.load(folder / "distances.npy"))
for case, cluster in zip(cases, clusters, strict=True):
    print(case["id"], case["label"], cluster)
