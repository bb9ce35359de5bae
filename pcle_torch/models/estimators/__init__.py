"""The scikit-learn estimators. That library takes a second to load, so only fitting imports them.

A query applies what they learned through the modules in `nn`.
"""
