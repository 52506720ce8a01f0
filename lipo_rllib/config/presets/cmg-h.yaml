population_size: 32
# This selects fixed/cmg-h.yaml, which finds as many solutions as a self-paced run in a fraction of its steps.
iterations: 340
