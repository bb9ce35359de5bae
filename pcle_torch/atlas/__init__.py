"""The graph of steps, search and the stored atlas."""
