fixed: {lambda_xp: 0, restart_at: []}
any: {lambda_mi: 2.0}
cmg-toy: {lambda_mi: 30.0}
cmg-s: {lambda_mi: 10.0}
cmg-h: {lambda_mi: 100.0}
