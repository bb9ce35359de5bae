# @package _global_
# André et al. 2012: its methods, under 30 random three-way splits by patient.
defaults:
  - override /protocol: kfold

methods: [andre2012]
words:
  soft: false  # each descriptor goes to its nearest word
protocol:
  folds: 3
  repeats: 30
