# @package _global_
# Gu et al. 2016: its methods and sizes, with ten folds by patient and every SVM tuned alike.
defaults:
  - override /protocol: kfold

methods: [gu2016]
stages: [words, embedding, classifier]
mosaic:
  roi: true
words:
  count: 500
texton:
  words: 1000
embedding:
  components: 10
  pairing: 0  # the paper has no such term; mvmme_paired adds it
classifier:
  tune: true
  fine: true
protocol:
  folds: 10
  tsne: true
