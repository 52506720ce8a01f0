population_size: 8
iterations: 2200
lambda_mi: 0.0
crowding: {1850: 3.0, 2050: 0.5}
focus: {300: 0.0, 600: 2.5}
# A newcomer takes about 500 iterations to make a dish its own.
restart_at: [550, 1050, 1550]
estimate_decay: 0.9
critics_see: 0
self_play_games: 56
cross_play_games: 16
probe_games: 8
rollout_fragment_length: 32
num_epochs: 2
num_minibatches: 4
gamma: 0.99
lambda_: 0.8
lr: {1950: 3.0e-3, 2200: 2.0e-4}
entropy_coeff: {1950: 0.02, 2120: 0.005}
