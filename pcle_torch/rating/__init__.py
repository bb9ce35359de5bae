"""The rating tool's store, and the rounds that raters are given."""
