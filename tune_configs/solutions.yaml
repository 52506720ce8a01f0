# The paper's count of solutions against population size. Each method has its tuned settings for each environment.
# Run it with: lipo study tune_configs/solutions.yaml --out runs/solutions
methods: [lipo, multi-sp, sp-mi, multi-sp-mi, trajedi, maven, multi-maven]
games:
  cmg-s: {sizes: [8, 16, 32, 64]}
  cmg-h: {sizes: [8, 16, 32, 64]}
  pmr-circle: {sizes: [1, 2, 4, 8]}
  pmr-line: {sizes: [1, 2, 4, 8]}
seeds: [0, 1, 2]
# Raise a built-in method's number when its code changes, and its tasks are run again: {maven: 1}
revisions: {}
keep_runs: false
