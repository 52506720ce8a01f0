population_size: 4
iterations: 220
lambda_mi: 0.5
restart_at: [20, 40, 60, 80, 100]
self_play_games: 48
cross_play_games: 24
probe_games: 6
rollout_fragment_length: 50
num_epochs: 2
num_minibatches: 4
gamma: 0.99
lambda_: 0.95
lr: {140: 3.0e-3, 220: 3.0e-4}
entropy_coeff: {110: 0.02, 180: 0.0}
critics_see: 0
