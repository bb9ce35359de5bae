"""Following a probe as it moves."""
