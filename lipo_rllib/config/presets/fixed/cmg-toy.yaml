population_size: 3
iterations: 160
restart_at: [30, 60]
mixed_play: 0.0
self_play_games: 128
cross_play_games: 256
probe_games: 128
rollout_fragment_length: 1
num_epochs: 1
num_minibatches: 2
lr: 6.0e-3
entropy_coeff: 0.0
critics_see: 0
