methods: [self-play, fcp, mep, lipo, brdiv, l-brdiv, comedi, hsp]
games:
  cramped_room:
    env: overcooked-ai
    env_config: {layout: cramped_room}
    sizes: [6]
  asymmetric_advantages:
    env: overcooked-ai
    env_config: {layout: asymmetric_advantages}
    sizes: [6]
  coordination_ring:
    env: overcooked-ai
    env_config: {layout: coordination_ring}
    sizes: [6]
  forced_coordination:
    env: overcooked-ai
    env_config: {layout: forced_coordination}
    sizes: [6]
  counter_circuit_o_1order:
    env: overcooked-ai
    env_config: {layout: counter_circuit_o_1order}
    sizes: [6]
  foraging:
    sizes: [6]
seeds: [3, 4, 5]
episodes: 32
keep_runs: false
self_play_games: 42
cross_play_games: 12
probe_games: 6
method_settings:
  fcp:
    any: {self_play_games: 11, cross_play_games: 2, probe_games: 2}
  generalist:
    any: {cross_play_games: 256}
    foraging: {cross_play_games: 128}
  self-play:
    any: {self_play_games: 612, cross_play_games: 2, probe_games: 2}
    foraging: {self_play_games: 484}
generalists:
  weights_in_git: false
  only_in:
    brdiv: [coordination_ring, foraging]
    l-brdiv: [coordination_ring, foraging]
    comedi: [coordination_ring, foraging]
    hsp: [coordination_ring, foraging]
  test_partners:
    cramped_room:
      human proxy: overcooked-ai/cramped_room/human-proxy
      hidden rewards: {partners: overcooked-ai/cramped_room/held-out, 
          best_responses: overcooked-ai/cramped_room/held-out/responses}
      heuristics:
        partners: [lipo_envs.heuristics:IndependentCook, 
            lipo_envs.heuristics:IndependentCook40, 
            lipo_envs.heuristics:OnionCook10, lipo_envs.heuristics:PlateCook10]
    asymmetric_advantages:
      human proxy: overcooked-ai/asymmetric_advantages/human-proxy
      hidden rewards: {partners: overcooked-ai/asymmetric_advantages/held-out, 
          best_responses: overcooked-ai/asymmetric_advantages/held-out/responses}
      heuristics:
        partners: [lipo_envs.heuristics:IndependentCook, 
            lipo_envs.heuristics:OnionCook, lipo_envs.heuristics:PlateCook]
    coordination_ring:
      human proxy: overcooked-ai/coordination_ring/human-proxy
      hidden rewards: {partners: overcooked-ai/coordination_ring/held-out, 
          best_responses: overcooked-ai/coordination_ring/held-out/responses}
      heuristics:
        partners: [lipo_envs.heuristics:IndependentCook, 
            lipo_envs.heuristics:OnionCook, lipo_envs.heuristics:PlateCook]
    forced_coordination:
      human proxy: overcooked-ai/forced_coordination/human-proxy
      hidden rewards: {partners: overcooked-ai/forced_coordination/held-out, 
          best_responses: overcooked-ai/forced_coordination/held-out/responses}
      heuristics:
        partners: [lipo_envs.heuristics:IndependentCook60]
    counter_circuit_o_1order:
      human proxy: overcooked-ai/counter_circuit_o_1order/human-proxy
      hidden rewards: {partners: overcooked-ai/counter_circuit_o_1order/held-out,
        best_responses: 
          overcooked-ai/counter_circuit_o_1order/held-out/responses}
      heuristics:
        partners: [lipo_envs.heuristics:IndependentCook, 
            lipo_envs.heuristics:OnionCook, lipo_envs.heuristics:OnionCook90, 
            lipo_envs.heuristics:PlateCook, lipo_envs.heuristics:PlateCook90]
    foraging:
      hidden rewards: {partners: foraging/held-out, best_responses: 
          foraging/held-out/responses}
      heuristics:
        partners: [lipo_envs.heuristics:RowMajorForager, 
            lipo_envs.heuristics:ReverseRowMajorForager, 
            lipo_envs.heuristics:ColumnMajorForager, 
            lipo_envs.heuristics:ReverseColumnMajorForager, 
            lipo_envs.heuristics:NearestFirstForager, 
            lipo_envs.heuristics:FarthestFirstForager, 
            lipo_envs.heuristics:GreedyForager, 
            lipo_envs.heuristics:EntitledForager]
