# Under each game's file, and in the hashes of stored studies. These must never change.
iterations: 300
restart_at: []
crowding: 0.0
focus: {80: 0.0, 160: 2.5}
reward_shaping: {0: 1.0, 200: 0.0}
self_play_games: 16
cross_play_games: 6
probe_games: 2
rollout_fragment_length: 32
num_epochs: 4
num_minibatches: 4
lr: {150: 2.0e-3, 300: 3.0e-4}
entropy_coeff: {150: 0.02, 300: 0.003}
gamma: 0.97
