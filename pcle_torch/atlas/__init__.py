"""The fitted product: its index, its store, its answers and its edits."""
