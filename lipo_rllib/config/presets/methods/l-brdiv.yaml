fixed: {lambda_mi: 0, num_latents: 1, restart_at: [], aggregator: mean, estimate_decay: 0.7}
# No value here is tuned. JaxAHT's lambda_xp is 1 / (N - 1), for its 4 members.
any: {lambda_xp: 0.33}
# With JaxAHT's values, all members of cmg-toy take the same block.
cmg-toy: &matrix {lambda_xp: 1.0, lagrange_margin: 0.5, lagrange_lr: 1.0}
cmg-s: *matrix
cmg-h: *matrix
# JaxAHT's margin of 10 and rate of 0.02 are for discounted returns, about a quarter of an episode's.
overcooked-ai: {lagrange_margin: 40.0, lagrange_lr: 0.005}
