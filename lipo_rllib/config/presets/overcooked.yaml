population_size: 8
