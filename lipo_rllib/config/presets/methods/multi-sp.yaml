fixed: {lambda_xp: 0, lambda_mi: 0, num_latents: 1, restart_at: []}
