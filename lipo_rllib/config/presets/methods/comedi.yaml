fixed: {lambda_mi: 0, num_latents: 1, restart_at: [], aggregator: max, estimate_decay: 0.7}
# JaxAHT's defaults and its values for foraging, and the authors' for the kitchens. None is tuned here.
any: {lambda_xp: 1.0}
foraging: {lambda_xp: 0.2, comedi_beta: 0.4}
overcooked-ai: {lambda_xp: 0.25, comedi_beta: 1.0}
overcooked: {lambda_xp: 0.25, comedi_beta: 1.0}
# An episode of one step has no time for mixed play.
cmg-toy: {comedi_beta: 0.0}
cmg-s: {comedi_beta: 0.0}
cmg-h: {comedi_beta: 0.0}
