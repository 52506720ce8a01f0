population_size: 4
# As in the paper, a member varies its path with its latent.
lambda_mi: 0.5
# This selects fixed/pmr-circle.yaml, whose five short rounds find the four landmarks sooner than the search.
iterations: 220
# More members than landmarks pace themselves, since only the search replaces a weak surplus member.
max_fixed_length_population_size: 4
