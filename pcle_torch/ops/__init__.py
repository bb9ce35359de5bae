"""The hot loops, and the only code that asks which device it is on."""
