# λ_XP × λ_MI on top of the balance-beam preset. Run it with: lipo sweep tune_configs/balance-beam.yaml
env: balance-beam
lambda_xp: {grid_search: [0, 0.1, 0.25, 0.5, 1]}
lambda_mi: {grid_search: [0, 0.1, 0.5]}
seeds: 3
