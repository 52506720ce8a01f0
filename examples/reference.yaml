# Each agent observes the other's goal. Their rewards differ, and the team reward is their mean.
env: mpe2.simple_reference_v3:parallel_env
population_size: 2
iterations: 400
num_env_runners: 2
lambda_xp: 0.1
mixed_play: 0
num_latents: 1
self_play_games: 32
cross_play_games: 6
rollout_fragment_length: 25
gamma: 0.85
lambda_: 0.5
lr: {250: 3.0e-3, 400: 2.0e-4}
entropy_coeff: {250: 0.01, 400: 0.0}
