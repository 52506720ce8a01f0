population_size: 4
iterations: 300
lambda_mi: 0.0
# A newcomer reaches a far landmark about every other try.
restart_at: [30, 60, 90, 120, 150, 180, 210]
self_play_games: 48
cross_play_games: 24
probe_games: 6
rollout_fragment_length: 50
num_epochs: 2
num_minibatches: 4
gamma: 0.99
lambda_: 0.95
lr: {240: 3.0e-3, 300: 3.0e-4}
entropy_coeff: {215: 0.02, 270: 0.0}
critics_see: 0
