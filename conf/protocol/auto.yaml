name: auto  # the cohort's own folds if it has a fold column, else kfold
