# The speaker observes the goal, and the listener can move. Each member should learn its own protocol.
env: mpe2.simple_speaker_listener_v4:parallel_env
population_size: 4
iterations: 360
num_env_runners: 2
aggregator: max
restart_at: []
num_latents: 1
self_play_games: 32
cross_play_games: 10
rollout_fragment_length: 25
gamma: 0.85
lambda_: 0.5
lr: {290: 3.0e-3, 360: 5.0e-4}
# Low at first, so that messages carry information. Then high, so that protocols form slowly enough for the
# cross-play penalty to separate them.
entropy_coeff: {30: 0.01, 70: 0.12, 200: 0.11, 330: 0.03, 360: 0.0}
