population_size: 4
# This selects fixed/pmr-line.yaml, whose many short rounds find the two far landmarks more often.
iterations: 300
