fixed: {lambda_xp: 0, restart_at: []}
any: {lambda_mi: 2.0, num_latents: 8}
cmg-toy: {lambda_mi: 30.0}
cmg-s: {lambda_mi: 10.0}
cmg-h: {lambda_mi: 100.0}
pmr-circle: {num_latents: 2, lambda_mi: 15.0}
pmr-line: {num_latents: 2}
overcooked: {num_latents: 4, lambda_mi: 0.5}
