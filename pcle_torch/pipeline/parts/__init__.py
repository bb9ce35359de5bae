"""Parts of cases: stretches of tissue in time, and windows in place."""
