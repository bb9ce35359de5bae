#!/bin/sh
# From the checkout: sh examples/sweep/run.sh data.cohort=DIR
# The table is outputs/evaluate/sweep.csv. Add hydra/launcher=joblib to run the jobs side by side.
pcle evaluate --config-dir examples/sweep experiment=compare "$@"
