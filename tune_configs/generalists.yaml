# The paper's table of who can work with whom. docs/studies.md says how it differs from the paper's.
# Run it with: lipo study tune_configs/generalists.yaml --out runs/generalists
methods: [multi-sp, trajedi, multi-sp-mi, multi-maven, lipo-paper, lipo]
generalists:
  columns: [multi-sp, trajedi, multi-sp-mi, multi-maven, lipo-paper, specialists]
  extra_columns: [lipo]
  second_mean_without: [lipo-paper]
  sizes: {specialists: 6} # one for each recipe
games:
  overcooked: {sizes: [8]}
seeds: [3, 4, 5]
episodes: 100
# Every network has 80 parallel environments. Here it gives 4 members, which have 20 each.
method_settings:
  multi-sp-mi:
    overcooked: {num_latents: 4, self_play_games: 16, cross_play_games: 2, probe_games: 2}
  multi-maven:
    overcooked: {num_latents: 4, self_play_games: 16, cross_play_games: 2, probe_games: 2}
# Raise a built-in method's number when its code changes, and what depends on it is run again: {generalist: 1}
revisions: {}
keep_runs: false
