name: kfold  # grouped by patient, stratified by class
