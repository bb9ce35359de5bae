"""Mosaics that undo the scan's shear and the tissue's deformation."""
