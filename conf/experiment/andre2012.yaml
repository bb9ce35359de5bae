# @package _global_
# André et al. 2012: its methods, under 30 random three-way splits by patient.
defaults:
  - override /protocol: kfold

methods: [andre2012]
reducible:  # the paper's sizes, which are lowered for a cohort that cannot fill them
  words: {count: 100}
  texton: {words: 100}
  protocol: {folds: 3}
words:
  count: ${reducible.words.count}
  soft: false  # each descriptor goes to its nearest word
texton:
  words: ${reducible.texton.words}
protocol:
  folds: ${reducible.protocol.folds}
  repeats: 30
  whole_database: true
