population_size: 2
# This selects fixed/balance-beam.yaml. Without its large early entropy bonus, members ignore their partner.
iterations: 400
