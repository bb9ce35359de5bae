"""Figures with intervals, and tests between them. The patient is the unit throughout.

resampling = Resampling.of(patients)
first, second = (mean_figure(right, patients, resampling) for right in (a, b))
verdicts = corrected([compare(first, second), ...])
"""
