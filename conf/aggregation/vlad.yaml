# Residuals from the words. aggregation.count sets their number.
name: vlad
