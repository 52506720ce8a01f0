# Three agents cover three landmarks. In cross-play a member takes one seat, and its partner the other two.
env: mpe2.simple_spread_v4:parallel_env
population_size: 2
iterations: 280
num_env_runners: 2
lambda_xp: 0.1
num_latents: 1
hidden_sizes: [128, 128]
self_play_games: 32
cross_play_games: 3
probe_games: 3
rollout_fragment_length: 25
num_epochs: 6
clip_param: 0.2
gamma: 0.8
lambda_: 0.3
lr: {140: 2.0e-3, 280: 1.0e-4}
entropy_coeff: {140: 0.02, 280: 0.0}
