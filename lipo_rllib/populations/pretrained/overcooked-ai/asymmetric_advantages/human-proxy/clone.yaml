env: null
env_config: {layout: asymmetric_advantages}
split: test
iterations: 60
validation_fraction: 0.15
wait_weight: 0.3
hidden_sizes: [64, 64]
lr: 0.004
weight_decay: 0.3
seed: 0
