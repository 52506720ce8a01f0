fixed: {lambda_xp: 0, entropy_coeff: 0, restart_at: []}
any:
  lambda_mi: 0.1
  memory_size: 16
  replay_batch_size: 32
  target_update_interval: 10
  lambda_: 0.6
  num_epochs: 1
  num_minibatches: 8
# In cmg-h, a larger lambda_mi leaves some members' seats in different blocks.
cmg-h: &matrix
  lambda_mi: 10.0
  hidden_sizes: [16]
  memory_size: 0
  exploration: {0: 1.0, 80: 0.01}
  replay_size: 4000
  replay_batch_size: 256
  num_minibatches: 2
  lr: 3.0e-3
cmg-s: {<<: *matrix, lambda_mi: 100.0}
cmg-toy: *matrix
pmr-circle: &rendezvous
  lambda_mi: 10.0
  exploration: {0: 1.0, 50: 0.25, 200: 0.02}
  replay_size: 2000
  replay_sequence_length: 5
  gamma: 0.93
  lr: {100: 3.0e-3, 220: 2.0e-4}
pmr-line: {<<: *rendezvous, lambda_mi: 3.0}
overcooked:
  centre_utilities: true
  lambda_mi: {400: 0.0, 900: 0.02}
  exploration: {0: 1.0, 40: 0.3, 400: 0.2, 1800: 0.03}
  replay_size: 1500
  replay_batch_size: 12
  num_minibatches: 6
  target_update_interval: 12
  gamma: 0.95
  lambda_: 0.5
  lr: {1200: 1.0e-3, 2200: 1.0e-4}
