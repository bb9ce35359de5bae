_target_: moments.Moments
count: 16
weight: 0.5
