"""One Numba call that samples the actions of a small policy. A test holds it equal to `Policy`.

In torch the same step takes some 20 operations, which cost several times as much as the network.
"""

from typing import NamedTuple

import numpy as np

from lipo_envs.core.errors import EnvError
from lipo_envs.core.jit import compile_kernel
from lipo_rllib.models.cpu_kernels import compute_exp
from lipo_rllib.models.distributions import ILLEGAL, invert_cdf
from lipo_rllib.models.fused_mlp import MAX_HEAD_SIZE, MAX_HIDDEN_SIZE, create_aligned_array
from lipo_rllib.models.mlp_kernels import TILE_SIZE, compute_outputs
from lipo_rllib.models.networks import PreparedWeights
from lipo_rllib.models.policy import CPU, Policy
from lipo_rllib.models.recurrent_head import pack_recurrent_head, step_recurrent_head

NO_MODEL = -1
_compile = compile_kernel(fastmath={"contract"}, error_model="numpy")


class _Constants(NamedTuple):
    matrices: np.ndarray  # [model, row, width]
    sizes: np.ndarray
    vector_columns: np.ndarray
    seat_shifts: np.ndarray  # [seat, vector value], or empty without a normaliser
    scales: np.ndarray
    head_bounds: np.ndarray  # [head + 1]: each head's first output
    mask_starts: np.ndarray  # [head]
    head_usage: np.ndarray  # [head, seat]


def create_fused_actor(policy: Policy, weights: PreparedWeights) -> "FusedActor | None":
    """Return None unless the actor's MLP is fused, the rest is small, and all its heads are categorical."""
    is_small = policy.codec.output_size <= MAX_HEAD_SIZE and policy.memory_size <= MAX_HIDDEN_SIZE
    is_plain = type(policy) is Policy and not policy.greedy
    if weights.packed is None or None in policy.codec.mask_columns or not (is_small and is_plain):
        return None
    return FusedActor(policy, weights)


class FusedActor:
    """Samples with `weights`, and the policy's current normaliser."""

    def __init__(self, policy: Policy, weights: PreparedWeights) -> None:
        mlp = policy.actor.fused_mlp
        assert mlp is not None and weights.packed is not None
        codec = policy.codec
        constants = policy.get_constants(CPU)
        seat_count = policy.layout.num_seats
        shifted_seat_count = 0 if policy.observation_normalizer is None else seat_count
        head_usage = np.ones((len(codec.output_sizes), seat_count), np.float32)
        self._constants = _Constants(
            weights.packed.matrices,
            mlp.sizes,
            constants.vector_columns.contiguous().numpy(),
            constants.seat_shifts[:shifted_seat_count].contiguous().numpy(),
            constants.scales.contiguous().numpy(),
            np.cumsum([0, *codec.output_sizes]),
            np.array([columns.start for columns in codec.mask_columns if columns is not None]),
            head_usage if codec.head_usage is None else codec.head_usage.numpy(),
        )
        self._activations = create_aligned_array(1, len(mlp.sizes) - 1, TILE_SIZE, mlp.width)
        self._recurrent_head = None
        if policy.memory_size:
            head = pack_recurrent_head(policy.actor.unpack_weights(weights.packed.flat), mlp.width)
            self._recurrent_head = tuple(head)  # Numba dispatches on a plain tuple faster
        self._observation_size = policy.layout.observation_size
        self._mask_size = policy.layout.mask_size
        self._no_masks = np.zeros((0, 0, 0), bool)

    def sample_actions(
        self,
        models: np.ndarray,
        observations: np.ndarray,
        one_hots: np.ndarray,
        masks: np.ndarray | None,
        noise: np.ndarray,
        first_seat: int = 0,
        *,
        hidden_states: np.ndarray | None = None,
        acting: np.ndarray | None = None,
        previous_steps: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the `[env, seat, value]` actions in the policy's coordinates, and their log-probabilities.

        Args:
            models: `[env, seat]` indices into the weights. At NO_MODEL the results are 0.
            observations: `[env, seat, value]`, flat as the layout describes.
            one_hots: `[env, seat, value]` rows of `seat_latent_one_hots`.
            masks: `[env, seat, choice]`: the legal actions, or None if all are legal.
            noise: `[env, seat, value]` numbers strictly between 0 and 1.
            first_seat: The seat at index 0 of these arrays.
            hidden_states: `[env, seat, unit]`, which are advanced in place. Required with `memory_size`.
            acting: `[env, seat]`: False keeps a hidden state. Required with `memory_size`.
            previous_steps: `[env, seat, value]` from `encode_previous_step`. Required with `recall`.
        """
        masks = self._no_masks if masks is None else masks
        # The kernel checks no index, and a user's environment can replace its arrays.
        for name, values, size in (
            ("observations", observations, self._observation_size),
            ("masks", masks, self._mask_size),
        ):
            if values is not self._no_masks and values.shape != (*models.shape, size):
                raise EnvError(f"{name} have the shape {values.shape}, not {(*models.shape, size)}")
        recurrence = None
        if self._recurrent_head is not None:
            assert hidden_states is not None and acting is not None
            if acting.shape != models.shape:
                raise EnvError(f"acting has the shape {acting.shape}, not {models.shape}")
            recurrence = (self._recurrent_head, acting, hidden_states)
        extras = one_hots if previous_steps is None else np.concatenate([one_hots, previous_steps], axis=2)
        actions = np.zeros(noise.shape, np.float32)
        log_probs = np.zeros(models.shape, np.float32)
        rows = (models, observations, extras, masks, noise, actions, log_probs)
        _sample_actions(*self._constants, self._activations, recurrence, first_seat, *rows)
        return actions, log_probs


@_compile
def _sort_rows(models: np.ndarray, model_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `[row, (env, seat)]` of all seats that have a model, by model, and each model's bounds."""
    counts = np.zeros(model_count + 1, np.int64)
    for model in models.flat:
        counts[model + 1] += model != NO_MODEL
    bounds = counts.cumsum()
    next_rows = bounds.copy()
    rows = np.empty((bounds[-1], 2), np.int64)
    for env in range(models.shape[0]):
        for seat in range(models.shape[1]):
            model = models[env, seat]
            if model != NO_MODEL:
                rows[next_rows[model], 0] = env
                rows[next_rows[model], 1] = seat
                next_rows[model] += 1
    return rows, bounds


@_compile
def _sample_head(logits: np.ndarray, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's choice and its log-probability, from `[choice, row]` logits."""
    choice_count, row_count = logits.shape
    maxima = logits[0].copy()
    for choice in range(1, choice_count):
        for row in range(row_count):
            maxima[row] = max(maxima[row], logits[choice, row])
    weights = np.empty((1, choice_count, row_count), np.float32)
    totals = np.zeros(row_count, np.float32)
    for choice in range(choice_count):
        for row in range(row_count):
            weights[0, choice, row] = compute_exp(logits[choice, row] - maxima[row])
            totals[row] += weights[0, choice, row]
    choices = invert_cdf(weights, uniforms)[0]
    log_probs = np.empty(row_count, np.float32)
    for row in range(row_count):
        log_probs[row] = logits[int(choices[row]), row] - maxima[row] - np.log(totals[row])
    return choices, log_probs


@_compile
def _sample_actions(
    matrices: np.ndarray,
    sizes: np.ndarray,
    vector_columns: np.ndarray,
    seat_shifts: np.ndarray,
    scales: np.ndarray,
    head_bounds: np.ndarray,
    mask_starts: np.ndarray,
    head_usage: np.ndarray,
    activations: np.ndarray,
    recurrence: tuple[tuple[np.ndarray, ...], np.ndarray, np.ndarray] | None,
    first_seat: int,
    models: np.ndarray,
    observations: np.ndarray,
    extras: np.ndarray,
    masks: np.ndarray,
    noise: np.ndarray,
    actions: np.ndarray,
    log_probs: np.ndarray,
) -> None:
    sorted_rows, bounds = _sort_rows(models, len(matrices))
    vector_size = len(vector_columns)
    for model in range(len(matrices)):
        for start in range(bounds[model], bounds[model + 1], TILE_SIZE):
            rows = sorted_rows[start : min(start + TILE_SIZE, bounds[model + 1])]
            inputs = np.empty((1, len(rows), sizes[0]), np.float32)
            for row in range(len(rows)):
                env, seat = np.uint64(rows[row, 0]), np.uint64(rows[row, 1])
                for index in range(vector_size):
                    inputs[0, row, index] = observations[env, seat, np.uint64(vector_columns[index])]
                for index in range(vector_size if len(seat_shifts) else 0):
                    shift = seat_shifts[first_seat + rows[row, 1], index]
                    inputs[0, row, index] = (inputs[0, row, index] - shift) / scales[index]
                for index in range(extras.shape[2]):
                    inputs[0, row, np.uint64(vector_size + index)] = extras[env, seat, index]
            outputs = np.empty((1, head_bounds[-1], len(rows)), np.float32)
            mlp_outputs = outputs if recurrence is None else np.empty((1, 0, len(rows)), np.float32)
            compute_outputs(inputs, np.full(1, model), matrices, sizes, False, activations, mlp_outputs)
            if recurrence is not None:
                recurrent_head, acting, hidden_states = recurrence
                features = activations[0, -1, : len(rows)]
                step_recurrent_head(recurrent_head, model, features, rows, acting, hidden_states, outputs[0])

            uniforms = np.empty((1, len(rows)), np.float32)
            for head in range(len(mask_starts)):
                logits = outputs[0, head_bounds[head] : head_bounds[head + 1]]
                for row in range(len(rows)):
                    uniforms[0, row] = noise[rows[row, 0], rows[row, 1], head]
                    for choice in range(len(logits) if len(masks) else 0):
                        if not masks[rows[row, 0], rows[row, 1], mask_starts[head] + choice]:
                            logits[choice, row] = ILLEGAL
                choices, head_log_probs = _sample_head(logits, uniforms)
                for row in range(len(rows)):
                    usage = head_usage[head, first_seat + rows[row, 1]]
                    actions[rows[row, 0], rows[row, 1], head] = choices[row]
                    log_probs[rows[row, 0], rows[row, 1]] += usage * head_log_probs[row]
