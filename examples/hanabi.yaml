# Turns and action masks. Two colours of two ranks, so the best score is 4.
env: pettingzoo:make
env_config:
  env_type: aec
  id: classic/hanabi-v5
  players: 2
  colors: 2
  ranks: 2
  hand_size: 2
  max_information_tokens: 3
  max_life_tokens: 1
population_size: 2
iterations: 150
num_env_runners: 2
lambda_xp: 0.1
mixed_play: 0
lr: {100: 2.0e-3, 150: 3.0e-4}
entropy_coeff: {100: 0.03, 150: 0.0}
crowding: 0
self_play_games: 16
gamma: 0.97
