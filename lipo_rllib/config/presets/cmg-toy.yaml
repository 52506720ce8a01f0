population_size: 3
# The solutions pay 1, 2 and 3, and all are to be found.
min_competence: 0.2
