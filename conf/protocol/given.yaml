name: given  # the cohort's fold column
