fixed: {lambda_xp: 0, lambda_mi: 0, num_latents: 1, restart_at: []}
any: {population_size: 1, memory_size: 32, cross_play_games: 64}
# Episodes of one step leave nothing to remember.
cmg-toy: {memory_size: 0, cross_play_games: 512}
cmg-s: {memory_size: 0, cross_play_games: 512}
cmg-h: {memory_size: 0, cross_play_games: 512}
balance-beam: {cross_play_games: 512}
# These two take their iterations and schedules from the environment's preset.
foraging: {cross_play_games: 128, noop_action: 0, imitation: 0.1}
overcooked-ai:
  cross_play_games: 256
  noop_action: 4
  partner_noop: 1.0
  partner_pause: 64
  partner_noise: 0.3
  partner_random: 0.3
  partner_switch: 0.3
overcooked:
  iterations: 1000
  hidden_sizes: [128, 128]
  memory_size: 64
  cross_play_games: 512
  rollout_fragment_length: 32
  num_epochs: 2
  num_minibatches: 4
  gamma: 0.99
  lambda_: 0.9
  lr: {500: 3.0e-3, 1000: 2.0e-4}
  # With less, it does worse with its hardest partners and with strangers.
  entropy_coeff: {625: 0.07, 1000: 0.03}
  imitation: 0.2
