fixed: {lambda_xp: 0, lambda_mi: 0, num_latents: 1, restart_at: []}
# ZSC-Eval's threshold for evaluation partners, which is half a soup.
overcooked-ai: {min_candidate_return: 10.0}
