"""A diagnosis by the most suspicious stretch of a case, learned from one label a case.

This is multiple-instance learning: a case is a bag of instances, its stretches. Every instance of
a negative case has that case's class, and at least one of a positive case is positive.
"""
