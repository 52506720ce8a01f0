# Pixels, through SuperSuit's wrappers. Two paddles keep a ball in play, and the best return is 10.
env: pettingzoo:make
env_config:
  env_type: parallel
  id: butterfly/cooperative_pong-v6
  render_mode: rgb_array  # without it, this environment's observations are all black
  render_ratio: 10
  ball_speed: 3
  left_paddle_speed: 3
  right_paddle_speed: 3
  cake_paddle: false
  max_cycles: 100
  max_reward: 10
  off_screen_penalty: -1
wrappers:
  - color_reduction_v0: {mode: B}
  - resize_v1: {x_size: 48, y_size: 28}
  - frame_stack_v1: {stack_size: 2}
population_size: 2
iterations: 200
num_env_runners: 2
lambda_xp: 0.1
num_latents: 1
self_play_games: 24
cross_play_games: 2
num_epochs: 2
gamma: 0.9
lambda_: 0.7
lr: {150: 2.0e-3, 200: 2.0e-4}
entropy_coeff: {150: 0.04, 200: 0.005}
crowding: 0
