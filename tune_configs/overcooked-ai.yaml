# λ_XP × λ_MI on top of the overcooked-ai preset. Run it with: lipo sweep tune_configs/overcooked-ai.yaml
env: overcooked-ai
lambda_xp: {grid_search: [0, 0.1, 0.3, 0.5]}
lambda_mi: {grid_search: [0, 0.1, 0.5]}
seeds: 3
