fixed: {lambda_xp: 0, lambda_mi: 0, num_latents: 1, restart_at: []}
cmg-toy: {mep_alpha: 0.1}
cmg-s: {mep_alpha: 0.1}
cmg-h: {mep_alpha: 0.2}
pmr-circle: {mep_alpha: 0.1}
pmr-line: {mep_alpha: 0.1}
# The bonus is in units of reward, and an episode pays at most 0.5. With 0.001, a member can fail to learn.
foraging: {mep_alpha: 0.0001}
