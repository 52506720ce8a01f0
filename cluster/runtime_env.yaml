# Runs a job from this checkout, on nodes that have the dependencies. It installs nothing.
#
#   ray job submit --runtime-env cluster/runtime_env.yaml -- python -m lipo_rllib train pmr-circle
#
# Paths are relative to the checkout's root. Ray also excludes whatever .gitignore names.
working_dir: .
py_modules: [envs/lipo_envs]
excludes:
  - .git
  - /docs/
  - /runs/
  - ray_results/
  - wandb/
  - checkpoints/
  - "*.log"
  - .venv*/
  - venv*/
  - site-packages/
  - __pycache__/
env_vars:
  # Idle OpenMP threads otherwise spin for milliseconds, and starve the other workers on their node.
  GOMP_SPINCOUNT: "2000"
  RAY_USAGE_STATS_ENABLED: "0"
  # `ray job stop` would kill the job after 3 s, which can be too soon to save.
  RAY_JOB_STOP_WAIT_TIME_S: "9"
