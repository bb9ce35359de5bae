# @package _global_
# Gu et al. 2016: its methods and sizes, with ten folds by patient and every SVM tuned alike.
defaults:
  - override /protocol: kfold

methods: [gu2016]
stages: [words, embedding, classifier]
reducible:  # the paper's sizes, which are lowered for a cohort that cannot fill them
  words: {count: 500}
  texton: {words: 1000}
  histology: {words: 200}
  embedding: {components: 10}
  protocol: {folds: 10}
mosaic:
  roi: true
words:
  count: ${reducible.words.count}
texton:
  words: ${reducible.texton.words}
histology:
  words: ${reducible.histology.words}
embedding:
  components: ${reducible.embedding.components}
  pairing: 0  # the paper has no such term; mvmme_paired adds it
classifier:
  tune: true
  fine: true
protocol:
  folds: ${reducible.protocol.folds}
  tsne: true
