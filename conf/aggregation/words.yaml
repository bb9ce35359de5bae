# Counts of visual words, the default. Their settings are words.*.
name: words
