# Only your own descriptor or aggregation computes in bfloat16.
precision: bf16-mixed
