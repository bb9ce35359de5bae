# SIFT at sparse Harris and Hessian points.
name: hh_sift
