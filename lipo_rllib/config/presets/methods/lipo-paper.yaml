fixed: {aggregator: max, estimate_decay: 0, critics_see: 0, restart_at: [], crowding: 0, focus: 0, mixed_play: 0}
any: {lambda_xp: 0.25, lambda_mi: 0.0}
cmg-toy: {lambda_xp: 1.0}
cmg-s: {lambda_xp: 1.0, lr: 1.0e-2}
cmg-h: {lambda_xp: 1.0, lr: 1.0e-2}
pmr-circle: {lambda_xp: 0.2, lambda_mi: 0.5}
pmr-line: {lambda_xp: 0.5, lambda_mi: 0.5}
overcooked: {lambda_xp: 0.3, gamma: 0.98, self_play_games: 38, cross_play_games: 34}
