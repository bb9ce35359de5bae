"""From mosaics to descriptors."""
