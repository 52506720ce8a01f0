"""Fits a policy to a dataset by maximum likelihood, with early stopping.

Two models take the same gradient steps from the same weights. The validation model gets no gradient from the
held-back rows, and its agreement with them selects the iteration. The final model learns from all rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from lipo_rllib.cloning.dataset import Dataset, sample_validation_mask
from lipo_rllib.cloning.settings import CloneSettings
from lipo_rllib.models.cpu_kernels import use_onednn_matmul
from lipo_rllib.models.distributions import Categorical
from lipo_rllib.models.networks import NetworkInputs
from lipo_rllib.models.policy import ACTOR_GAIN, Policy
from lipo_rllib.play.instructions import create_instructions
from lipo_rllib.populations.population import Population, Provenance
from lipo_rllib.training.observation_statistics import ObservationStatistics
from lipo_rllib.training.population_optimizer import ADAM_OPTIONS
from lipo_rllib.training.process_setup import use_thread_count
from lipo_rllib.utils.progress_bar import create_progress_bar

METHOD_NAME = "clone"
MINIBATCH_SIZE = 256
MINIBATCHES_PER_ITERATION = 64
MAX_AUTO_ITERATIONS = 60
#: With `iterations=auto`, training stops after this many iterations without a higher agreement.
EARLY_STOPPING_ITERATIONS = 20
VALIDATION_MODEL, FINAL_MODEL = MODELS = range(2)


@dataclass(frozen=True)
class CloneResult:
    """`agreement` is the mean probability of the held-back actions, weighted as in the loss."""

    population: Population
    agreement: float


@use_thread_count(1)  # the rounding of a matrix product can depend on the thread count
@use_onednn_matmul()
def fit_clone(dataset: Dataset, settings: CloneSettings) -> CloneResult:
    """Return a population of one feed-forward member that imitates `dataset`.

    The loss is -mean(w log π(a | o, seat)), where w is `wait_weight` for the wait action and otherwise 1.
    Early stopping uses the agreement and not the held-back loss, which is lowest long before a clone can
    complete its task.
    """
    rng = np.random.default_rng(settings.seed)
    policy = Policy(dataset.layout, settings.hidden_sizes, num_latents=1)
    policy.observation_normalizer = _compute_normalizer(dataset, policy)
    is_held_back = sample_validation_mask(dataset.episode_indices, settings.validation_fraction, rng)
    learner = _Learner(dataset, policy, settings, torch.from_numpy(is_held_back))

    stops_early = settings.iterations == "auto"
    iteration_limit = MAX_AUTO_ITERATIONS if settings.iterations == "auto" else settings.iterations
    best_agreement = -1.0
    best_iteration = 0
    best_weights = torch.empty(0)
    with create_progress_bar(iteration_limit, 0) as progress_bar:
        for iteration, weights in enumerate(islice(learner.run_iterations(rng), iteration_limit), start=1):
            agreement = learner.compute_agreement(weights[VALIDATION_MODEL])
            if agreement > best_agreement or not stops_early:
                best_agreement = agreement
                best_iteration = iteration
                best_weights = weights[FINAL_MODEL]
            progress_bar.update()
            if iteration - best_iteration >= EARLY_STOPPING_ITERATIONS:
                break
    actors = learner.convert_to_actors(best_weights)
    provenance = Provenance(method=METHOD_NAME)
    population = Population(policy, actors, dataset.source, best_iteration, provenance=provenance)
    return CloneResult(population, best_agreement)


def _compute_normalizer(dataset: Dataset, policy: Policy) -> np.ndarray:
    statistics = ObservationStatistics(dataset.layout, policy.vector_columns)
    for seat in np.unique(dataset.seats):
        is_seat = (dataset.seats == seat)[:, None]
        moments = statistics.compute_moments(dataset.observations[:, None], is_seat, np.array([seat]))
        statistics.add_moments([moments])
    return statistics.compute_normalizer()


class _Learner:
    """Trains a network that reads only the inputs that vary in the dataset.

    The others get a weight of zero in the actor, so a value that no recording shows has no arbitrary effect.
    """

    def __init__(
        self, dataset: Dataset, policy: Policy, settings: CloneSettings, is_held_back: Tensor
    ) -> None:
        self._policy = policy
        self._settings = settings
        seats = torch.from_numpy(dataset.seats)
        one_hots = policy.encode_seats_and_latents(seats, torch.zeros_like(seats))
        vector, pixels = policy.build_inputs(torch.from_numpy(dataset.observations), one_hots)
        self._is_varying = vector.amax(0) > vector.amin(0)
        self._inputs = NetworkInputs(vector[:, self._is_varying], pixels)
        self._network = policy.create_network(
            int(self._is_varying.sum()), policy.codec.output_size, ACTOR_GAIN
        )

        self._actions = torch.from_numpy(dataset.actions)
        wait_action = create_instructions(dataset.source).actions["wait"]
        row_weights = torch.where(self._actions == wait_action, settings.wait_weight, 1.0)
        #: [model, row]
        self._loss_weights = row_weights.repeat(len(MODELS), 1)
        self._loss_weights[VALIDATION_MODEL, is_held_back] = 0
        self._held_back_rows = is_held_back.nonzero()[:, 0]

    def run_iterations(self, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield each iteration's mean `[model, parameter]` weights, in which minibatch noise averages out."""
        weights = self._network.initialize_weights(rng).repeat(len(MODELS), 1).requires_grad_()
        first_moments = torch.zeros_like(weights)
        second_moments = torch.zeros_like(weights)
        step_count = torch.zeros(())
        options = ADAM_OPTIONS | {"lr": self._settings.lr, "weight_decay": self._settings.weight_decay}
        while True:
            weight_sums = torch.zeros_like(weights)
            minibatches = rng.integers(len(self._actions), size=(MINIBATCHES_PER_ITERATION, MINIBATCH_SIZE))
            for rows in torch.from_numpy(minibatches):
                losses = -(self._loss_weights[:, rows] * self._compute_log_probs(weights, rows)).mean(1)
                gradients = list(torch.autograd.grad(losses.sum(), weights))
                step_count += 1
                # The kernel of torch.optim.AdamW(fused=True), whose class imports torch._dynamo for seconds.
                torch._fused_adamw_(  # type: ignore[call-overload]
                    [weights.detach()],
                    gradients,
                    [first_moments],
                    [second_moments],
                    [],
                    [step_count],
                    **options,
                )
                weight_sums += weights.detach()
            yield weight_sums / MINIBATCHES_PER_ITERATION

    def compute_agreement(self, weights: Tensor) -> float:
        """Return the weighted mean probability of the held-back actions under the `[parameter]` weights."""
        rows = self._held_back_rows
        probabilities = self._compute_log_probs(weights[None], rows)[0].exp()
        row_weights = self._loss_weights[FINAL_MODEL, rows]
        return float((row_weights * probabilities).sum() / row_weights.sum())

    def convert_to_actors(self, weights: Tensor) -> Tensor:
        """Return the `[1, parameter]` weights of the policy's actor that compute the same function."""
        tensors = self._network.unpack_weights(weights[None])
        first_layer = torch.zeros(1, *self._policy.actor.shapes["hidden0.weight"])
        is_read = torch.ones(first_layer.shape[2], dtype=torch.bool)  # images' features follow the vector
        is_read[: len(self._is_varying)] = self._is_varying
        first_layer[..., is_read] = tensors["hidden0.weight"]
        return self._policy.actor.pack_weights(tensors | {"hidden0.weight": first_layer})

    def _compute_log_probs(self, weights: Tensor, rows: Tensor) -> Tensor:
        """Return the `[model, row]` log-probabilities of the recorded actions, which are all Discrete."""
        model_count = len(weights)
        inputs = self._inputs.map(lambda values: values.index_select(0, rows).expand(model_count, -1, -1))
        logits, _ = self._network(self._network.prepare_weights(weights), inputs)
        return Categorical(logits, None).log_prob(self._actions[rows].expand(model_count, 1, -1))
