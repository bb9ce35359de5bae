"""Lists of work: many recordings to answer, and the cases to label next."""
