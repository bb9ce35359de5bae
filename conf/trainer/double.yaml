precision: 64-true
