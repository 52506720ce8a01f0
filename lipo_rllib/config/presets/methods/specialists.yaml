fixed: {lambda_xp: 0, lambda_mi: 0, num_latents: 1}
any: {restart_at: []}
# The entropy bonus keeps a member trying until it meets its twin in a small block.
cmg-toy: {entropy_coeff: {60: 0.02, 80: 0.0}}
cmg-s: {entropy_coeff: {200: 0.02, 250: 0.0}}
cmg-h: {entropy_coeff: {200: 0.02, 250: 0.0}}
pmr-circle:
  restart_at: [24, 46, 68, 90, 112, 134, 156, 178]
  lr: {195: 3.0e-3, 220: 3.0e-4}
  entropy_coeff: 0.005
pmr-line:
  restart_at: [20, 40, 60, 80, 100, 120, 140, 160, 180, 200, 220, 240]
  entropy_coeff: {240: 0.005, 270: 0.0}
# With less, a member settles on an easier recipe before it has tried its own.
overcooked: {entropy_coeff: {350: 0.09, 600: 0.02, 1950: 0.02, 2120: 0.005}}
