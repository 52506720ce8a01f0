population_size: 4
# This selects fixed/overcooked-ai.yaml, whose large early entropy bonus the counter circuit needs.
iterations: 600
