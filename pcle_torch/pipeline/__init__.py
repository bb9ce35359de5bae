"""The graph of steps that serves training, each fold and a query."""
