population_size: 2
iterations: 400
self_play_games: 256
cross_play_games: 256
probe_games: 16
rollout_fragment_length: 2
num_epochs: 2
num_minibatches: 2
gamma: 1.0
lambda_: 1.0
lr: {300: 5.0e-3, 400: 5.0e-4}
# With less, members settle on moves that ignore the partner.
entropy_coeff: {50: 0.4, 250: 0.1, 330: 0.0}
critics_see: 0
