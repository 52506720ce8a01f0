population_size: 32
iterations: 340
restart_at: [50, 100, 150, 195]
mixed_play: 0.0
self_play_games: 160
cross_play_games: 256
probe_games: 62
rollout_fragment_length: 1
num_epochs: 1
num_minibatches: 2
lr: 6.0e-3
entropy_coeff: 0.0
critics_see: 0
