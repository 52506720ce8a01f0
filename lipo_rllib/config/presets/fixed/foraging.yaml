population_size: 4
iterations: 500
estimate_decay: 0.9
critics_see: 0
self_play_games: 56
cross_play_games: 16
probe_games: 8
num_epochs: 2
gamma: 0.95
lr: {300: 3.0e-3, 500: 2.0e-4}
entropy_coeff: {200: 0.02, 450: 0.002}
