fixed: {lambda_xp: 0, lambda_mi: 0, num_latents: 1, restart_at: []}
cmg-s: {trajedi_alpha: 1.0}
cmg-h: {trajedi_alpha: 10.0}
cmg-toy: {trajedi_alpha: 3.0}
# The divergence is cheapest to raise by quirks on the way to one landmark. Early entropy makes those cost more.
pmr-circle:
  trajedi_alpha: 10.0
  trajedi_discount: 0.5
  entropy_coeff: {30: 0.3, 80: 0.02, 180: 0.0}
pmr-line:
  trajedi_alpha: 100.0
  trajedi_discount: 0.5
  entropy_coeff: {30: 0.3, 80: 0.02, 215: 0.02, 270: 0.0}
overcooked: {trajedi_alpha: 0.5, trajedi_discount: 0.5}
