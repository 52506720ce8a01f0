methods: [multi-sp, trajedi, multi-sp-mi, multi-maven, lipo-paper, lipo]
generalists:
  columns: [multi-sp, trajedi, multi-sp-mi, multi-maven, lipo-paper, specialists]
  extra_columns: [lipo]
  second_mean_without: [lipo-paper]
  sizes: {specialists: 6}
games:
  overcooked:
    sizes: [8]
seeds: [3, 4, 5]
episodes: 100
method_settings:
  multi-sp-mi:
    overcooked: {num_latents: 4, self_play_games: 16, cross_play_games: 2, 
        probe_games: 2}
  multi-maven:
    overcooked: {num_latents: 4, self_play_games: 16, cross_play_games: 2, 
        probe_games: 2}
revisions: {}
keep_runs: false
