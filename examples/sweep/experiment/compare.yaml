# @package _global_
# Two descriptors by two aggregations: four evaluations on the same folds.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      descriptor: sift,texton
      aggregation: words,vlad

stages: [words, classifier]
words:
  count: 32
