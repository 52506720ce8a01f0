# λ_XP × λ_MI on top of the cmg-h preset. Run it with: lipo sweep tune_configs/cmg-h.yaml
env: cmg-h
lambda_xp: {grid_search: [0, 0.5, 1, 1.5]}
lambda_mi: {grid_search: [0, 0.1, 0.5]}
seeds: 3
