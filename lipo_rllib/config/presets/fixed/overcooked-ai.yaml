population_size: 4
iterations: 600
estimate_decay: 0.7
critics_see: 0
self_play_games: 56
cross_play_games: 16
probe_games: 8
num_epochs: 2
gamma: 0.98
lambda_: 0.9
lr: {360: 3.0e-3, 600: 2.0e-4}
# With 0.05, cooks in the counter circuit stop exploring before they have served a soup.
entropy_coeff: {150: 0.1, 540: 0.005}
reward_shaping: {240: 1.0, 600: 0.0}
