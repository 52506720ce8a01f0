fixed: {lambda_xp: 0, lambda_mi: 0, num_latents: 1, restart_at: []}
# Snapshots are chosen by their estimated return, which must not lag far behind the weights.
any: {estimate_decay: 0.3}
