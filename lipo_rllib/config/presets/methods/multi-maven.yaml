like: maven
any: {num_latents: 2}
cmg-s: {num_latents: 8, lambda_mi: 10.0}
cmg-h: {num_latents: 8, lambda_mi: 1000.0}
cmg-toy: {num_latents: 8}
pmr-circle: {lambda_mi: 100.0}
pmr-line: {lambda_mi: 100.0}
overcooked: {num_latents: 4}
