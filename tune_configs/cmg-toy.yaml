# λ_XP × λ_MI on top of the cmg-toy preset. Run it with: lipo sweep tune_configs/cmg-toy.yaml
env: cmg-toy
lambda_xp: {grid_search: [0, 0.5, 1]}
lambda_mi: {grid_search: [0, 0.5]}
seeds: 2
