"""Learning a distance with Lightning."""
