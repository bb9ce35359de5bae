"""The steps of the graph, a file for each stage."""
