"""The ops as compiled CPU loops. Only the dispatcher imports these, as Numba is slow to load."""
