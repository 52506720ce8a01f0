"""Compiled IPPO in a JaxMARL environment. versus_jax.py runs it, with the Python that has JaxMARL.

The `jaxmarl` package holds no training script, so this is our own version of the usual loop: `lax.scan` over
iterations, steps, epochs and minibatches, and `vmap` over environments and members. It is float32, and logs
only the mean reward. The argument is a `Job` as JSON. The last line printed is JSON too: `steps_per_second`
and `compile_seconds`.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax, random

ITERATIONS_PER_CALL = 4
LEARNING_RATE = 3e-4
GRAD_CLIP = 0.5
GAMMA = 0.99
GAE_LAMBDA = 0.95
CLIP_PARAM = 0.2
ENTROPY_COEFF = 0.01


class Job(NamedTuple):
    env_name: str
    env_options: dict[str, Any]
    observation_size: int  # the networks read only this many values
    hidden_sizes: list[int]
    member_count: int
    envs_per_member: int
    fragment_length: int
    epoch_count: int
    minibatch_count: int
    cores: list[int]
    min_seconds: float
    platform: str  # "cpu" or "cuda"


class ActorCritic(nn.Module):
    hidden_sizes: tuple[int, ...]
    action_count: int

    @nn.compact
    def __call__(self, observations: Array) -> tuple[Array, Array]:
        def apply_mlp(output_size: int, gain: float) -> Array:
            hidden = observations.astype(jnp.float32)
            for size in self.hidden_sizes:
                hidden = nn.relu(nn.Dense(size, kernel_init=nn.initializers.orthogonal(2**0.5))(hidden))
            return nn.Dense(output_size, kernel_init=nn.initializers.orthogonal(gain))(hidden)

        return nn.log_softmax(apply_mlp(self.action_count, 0.01)), apply_mlp(1, 1)[:, 0]


def create_training_functions(job: Job) -> tuple[Callable, Callable]:
    """Return one member's `initialize_state(key)` and `train(state)`. Seats share the networks."""
    import jaxmarl  # its import fixes the number of devices

    env = jaxmarl.make(job.env_name, **job.env_options)
    env_count = job.envs_per_member
    network = ActorCritic(tuple(job.hidden_sizes), env.action_space(env.agents[0]).n)
    optimizer = optax.chain(optax.clip_by_global_norm(GRAD_CLIP), optax.adam(LEARNING_RATE, eps=1e-5))

    def concatenate_agents(values_by_agent: dict[str, Array]) -> Array:
        return jnp.concatenate([values_by_agent[agent] for agent in env.agents])

    def build_inputs(observations: dict[str, Array]) -> Array:
        return concatenate_agents(
            {
                agent: values.reshape(env_count, -1)[:, : job.observation_size]
                for agent, values in observations.items()
            }
        )

    def select_log_probs(log_probs: Array, actions: Array) -> Array:
        return (log_probs * nn.one_hot(actions, network.action_count)).sum(-1)

    def initialize_state(key: Array) -> tuple:
        key, env_key, weight_key = random.split(key, 3)
        observations, env_states = jax.vmap(env.reset)(random.split(env_key, env_count))
        inputs = build_inputs(observations)
        weights = network.init(weight_key, inputs)
        return weights, optimizer.init(weights), env_states, inputs, key

    def step_envs(carry: tuple, key: Array) -> tuple[tuple, tuple]:
        weights, env_states, inputs = carry
        action_key, env_key = random.split(key)
        log_probs, values = network.apply(weights, inputs)
        actions = random.categorical(action_key, log_probs)
        actions_by_agent = dict(zip(env.agents, actions.reshape(-1, env_count), strict=True))
        observations, env_states, rewards, dones, _ = jax.vmap(env.step)(
            random.split(env_key, env_count), env_states, actions_by_agent
        )
        transition = (
            inputs,
            actions,
            select_log_probs(log_probs, actions),
            values,
            concatenate_agents(rewards),
            concatenate_agents(dones),
        )
        return (weights, env_states, build_inputs(observations)), transition

    def accumulate_advantage(carry: tuple, transition: tuple) -> tuple[tuple, Array]:
        next_advantage, next_value = carry
        value, reward, done = transition
        advantage = reward - value + GAMMA * (1 - done) * (next_value + GAE_LAMBDA * next_advantage)
        return (advantage, value), advantage

    def compute_loss(weights: Any, minibatch: tuple) -> Array:
        inputs, actions, old_log_probs, advantages, targets = minibatch
        log_probs, values = network.apply(weights, inputs)
        ratios = jnp.exp(select_log_probs(log_probs, actions) - old_log_probs)
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        surrogates = jnp.minimum(
            ratios * advantages, ratios.clip(1 - CLIP_PARAM, 1 + CLIP_PARAM) * advantages
        )
        entropies = -(jnp.exp(log_probs) * log_probs).sum(-1)
        return (0.5 * (values - targets) ** 2 - surrogates - ENTROPY_COEFF * entropies).mean()

    def apply_gradients(carry: tuple, minibatch: tuple) -> tuple[tuple, None]:
        weights, optimizer_state = carry
        updates, optimizer_state = optimizer.update(
            jax.grad(compute_loss)(weights, minibatch), optimizer_state
        )
        return (optax.apply_updates(weights, updates), optimizer_state), None

    def run_iteration(state: tuple, _: None) -> tuple[tuple, Array]:
        weights, optimizer_state, env_states, inputs, key = state
        key, step_key, epoch_key = random.split(key, 3)
        (_, env_states, inputs), transitions = lax.scan(
            step_envs, (weights, env_states, inputs), random.split(step_key, job.fragment_length)
        )
        *policy_columns, values, rewards, dones = transitions
        bootstrap = (jnp.zeros(len(inputs)), network.apply(weights, inputs)[1])
        _, advantages = lax.scan(
            accumulate_advantage, bootstrap, (values, rewards, dones), reverse=True, unroll=8
        )
        columns = (*policy_columns, advantages, advantages + values)
        batch = [column.reshape(values.size, *column.shape[2:]) for column in columns]

        def run_epoch(carry: tuple, key: Array) -> tuple[tuple, None]:
            indices = random.permutation(key, values.size).reshape(job.minibatch_count, -1)
            return lax.scan(apply_gradients, carry, tuple(column[indices] for column in batch))

        (weights, optimizer_state), _ = lax.scan(
            run_epoch, (weights, optimizer_state), random.split(epoch_key, job.epoch_count)
        )
        return (weights, optimizer_state, env_states, inputs, key), rewards.mean()

    return initialize_state, lambda state: lax.scan(run_iteration, state, None, ITERATIONS_PER_CALL)


def time_training(job: Job, train: Any, state: tuple) -> dict[str, float]:
    """Neither compilation nor the first call counts in `steps_per_second`."""
    start_time = time.perf_counter()
    compiled_train = train.lower(state).compile()
    compile_seconds = time.perf_counter() - start_time
    state, _ = jax.block_until_ready(compiled_train(state))
    call_count = 0
    start_time = time.perf_counter()
    while not call_count or time.perf_counter() - start_time < job.min_seconds:
        state, _ = jax.block_until_ready(compiled_train(state))
        call_count += 1
    seconds = time.perf_counter() - start_time
    assert all(jnp.isfinite(weights).all() for weights in jax.tree.leaves(state[0]))
    steps_per_call = ITERATIONS_PER_CALL * job.member_count * job.envs_per_member * job.fragment_length
    return {"steps_per_second": call_count * steps_per_call / seconds, "compile_seconds": compile_seconds}


def main() -> None:
    job = Job(**json.loads(sys.argv[1]))
    os.sched_setaffinity(0, job.cores)
    jax.config.update("jax_platforms", job.platform)
    initialize_state, train = create_training_functions(job)
    state = jax.jit(jax.vmap(initialize_state))(random.split(random.PRNGKey(0), job.member_count))
    print(json.dumps(time_training(job, jax.jit(jax.vmap(train)), state)))


if __name__ == "__main__":
    main()
