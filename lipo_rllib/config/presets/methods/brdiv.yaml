fixed: {lambda_mi: 0, num_latents: 1, restart_at: [], aggregator: mean, estimate_decay: 0.7}
# JaxAHT's default. Its tasks use 0.005 to 1.
any: {lambda_xp: 1.0}
# Not tuned.
overcooked-ai: {lambda_xp: 0.05}
overcooked: {lambda_xp: 0.05}
foraging: {lambda_xp: 0.05}
