"""From a cohort's recordings to mosaics at one scale, through the cache."""
