# The same effort for each coefficient of solutions.yaml: 4 values in each environment, on a seed that it does not use.
# `lipo` adapts its own, and Multi SP has none.
# Run it with: lipo study tune_configs/solutions-tuning.yaml --out runs/solutions-tuning
methods: [lipo-paper, sp-mi, multi-sp-mi, trajedi, maven, multi-maven]
games:
  cmg-s: {sizes: [16]}
  cmg-h: {sizes: [16]}
  pmr-circle: {sizes: [4]}
  pmr-line: {sizes: [4]}
seeds: [100]
keep_runs: false
method_settings:
  lipo-paper:
    cmg-s: &matrix {lambda_xp: {grid_search: [0.125, 0.25, 0.5, 1]}}
    cmg-h: *matrix
    any: {lambda_xp: {grid_search: [0.1, 0.2, 0.35, 0.5]}}
  sp-mi: &latent
    cmg-s: &strong {lambda_mi: {grid_search: [3, 10, 30, 100]}}
    cmg-h: *strong
    any: {lambda_mi: {grid_search: [0.5, 2, 5, 15]}}
  multi-sp-mi: *latent
  trajedi:
    cmg-s: &weak {trajedi_alpha: {grid_search: [0.3, 1, 3, 10]}}
    cmg-h: *weak
    any: {trajedi_alpha: {grid_search: [3, 10, 30, 100]}}
  maven: &maven
    cmg-s: {lambda_mi: {grid_search: [0.1, 1, 10, 100]}}
    cmg-h: {lambda_mi: {grid_search: [1, 10, 100, 1000]}}
    any: {lambda_mi: {grid_search: [3, 10, 30, 100]}}
  multi-maven: *maven
