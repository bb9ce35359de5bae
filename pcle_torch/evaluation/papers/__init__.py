"""What the papers' experiments add to a cross-validation."""
