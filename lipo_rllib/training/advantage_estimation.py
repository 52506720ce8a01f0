"""Turns a sample into PPO's minibatches: network inputs, advantages and value targets."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from lipo_rllib.config.settings import Settings
from lipo_rllib.models.cpu_kernels import cast_to_precision, take_rows
from lipo_rllib.models.networks import NetworkInputs
from lipo_rllib.models.policy import Policy
from lipo_rllib.training import losses
from lipo_rllib.training.critics import Critics
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.objective import Coefficients, Objective, Tensors, select_tensors
from lipo_rllib.training.ppo_batch import Minibatch, MinibatchSchedule
from lipo_rllib.training.sample import Sample

NON_MINIBATCH_STEPS = ("rewards", "terminated", "done", "next_frame_indices")


class ActorCriticObjective(Objective[Minibatch]):
    """An on-policy objective with GAE. A subclass gives the loss, and the weight of each advantage."""

    critics_class = Critics
    is_capturable = True
    #: Returns the advantages' weights from the coefficients and the steps.
    advantage_weight_hook: Callable[..., Tensor]

    def __init__(
        self, policy: Policy, allocation: EnvAllocation, settings: Settings, members_per_model: int = 1
    ) -> None:
        if policy.encoder is not None:
            self.is_capturable = False
            if (
                policy.encoder.mlp_layers is None
            ):  # its buffers, and the tensors that it creates, need float32
                settings = settings.model_copy(update={"precision": "float32"})
        super().__init__(policy, allocation, settings, members_per_model)
        self.critics = self.critics_class(policy, allocation, members_per_model, settings.precision)

    def initialize_model(self, model_index: int, iteration: int = 0) -> Tensors:
        value_moments = torch.zeros(len(self.critics.networks), 3, dtype=torch.float64)
        return super().initialize_model(model_index, iteration) | {"value_moments": value_moments}

    def export_actors(self, weights: Tensors) -> Tensor:
        return weights["actor"]

    def load_sample(self, weights: Tensors, sample: Sample, rng: np.random.Generator) -> Tensors:
        device = weights["actor"].device
        members = slice(sample.member_indices[0], sample.member_indices[-1] + 1)
        epoch_rows = [self._schedule.shuffle_rows(rng) for _ in range(self.settings.num_epochs)]
        return {
            **{
                f"frames/{name}": self.group_by_model(column, device)
                for name, column in sample.frames.items()
            },
            **{f"steps/{name}": self.group_by_model(column, device) for name, column in sample.steps.items()},
            **{
                f"extras/{name}": torch.tensor(x[members], device=device) for name, x in sample.extras.items()
            },
            "member_indices": self.group_by_model(sample.member_indices[None], device),
            "partner_codes": self.critics.partner_codes.to(device),
            "epoch_rows": torch.stack(epoch_rows).to(device),
        }

    def iterate_minibatches(
        self, weights: Tensors, inputs: Tensors, coefficients: Coefficients
    ) -> Iterator[Minibatch]:
        schedule = self._schedule
        extras = select_tensors("extras/", inputs)
        batch = self.prepare_batch(weights, inputs, coefficients)
        batch["loss_weights"] = batch["loss_weights"] * schedule.minibatch_count
        model_count, length, sequence_count = batch["loss_weights"].shape
        columns = {name: column.flatten(0, 2) for name, column in batch.items()}
        model_offsets = length * sequence_count * torch.arange(model_count, device=weights["actor"].device)
        for epoch_rows in inputs["epoch_rows"]:
            for rows, sizes in zip(
                epoch_rows.split(schedule.row_counts), schedule.partition_sizes, strict=True
            ):
                indices = model_offsets[:, None] + rows
                selected = {name: take_rows(column, indices) for name, column in columns.items()}
                yield Minibatch(selected, sizes, extras)

    @torch.no_grad()
    def prepare_batch(self, weights: Tensors, inputs: Tensors, coefficients: Coefficients) -> Tensors:
        """Return the `[model, time, sequence, ...]` columns to train on. Updates `value_moments` in place.

        If `inputs` hold only some of a model's sequences, their `sequence_indices` say which.
        """
        frames = select_tensors("frames/", inputs)
        steps = select_tensors("steps/", inputs)
        length = steps["rewards"].shape[1]
        sequence_indices = torch.arange(frames["latents"].shape[2], device=frames["latents"].device)
        sequence_indices = inputs.get("sequence_indices", sequence_indices)
        seats = (sequence_indices % self.allocation.seat_count).expand_as(frames["latents"])
        network_inputs = self.critics.build_inputs(frames, seats, inputs["partner_codes"])
        # Cast once here, the largest tensor takes half the time wherever it is copied.
        network_inputs = NetworkInputs(self.cast_for_actor(network_inputs.vector), network_inputs.pixels)

        values = self.critics.predict_values(weights, network_inputs, length + 1)
        next_values = values.gather(1, steps["next_frame_indices"]) * ~steps["terminated"]
        values = values[:, :length]
        # A seat that does not act has observed nothing new, so its value there is skipped: λ is 1.
        acting = frames["acting"].double()
        trace_decays = (1 - (1 - self.settings.lambda_) * acting[:, 1 : length + 1]) * ~steps["done"]
        advantages = losses.compute_gae(
            steps["rewards"], values, next_values, trace_decays, self.settings.gamma
        )

        context = {"partners": frames["partners"][:, :length], "member_indices": inputs["member_indices"]}
        context |= select_tensors("extras/", inputs)
        advantage_weights = self.advantage_weight_hook(coefficients, steps | context).expand_as(advantages)
        batch = self.standardize_partitions(
            weights, advantages, values, acting[:, :length], advantage_weights
        )

        frame_columns = {"vector": network_inputs.vector, "seats": seats, "latents": frames["latents"]}
        if network_inputs.pixels is not None:
            frame_columns["pixels"] = network_inputs.pixels
        if self.policy.memory_size:
            frame_columns |= {"continues": frames["continues"].float(), "acting": frames["acting"].float()}
        batch |= {name: column[:, :length] for name, column in frame_columns.items()}
        return batch | {name: column for name, column in steps.items() if name not in NON_MINIBATCH_STEPS}

    def cast_for_actor(self, values: Tensor) -> Tensor:
        """Cast to `precision`, unless the actor has a Gaussian, which amplifies rounding, or a GRU."""
        needs_float32 = self.policy.memory_size or None in self.policy.codec.mask_columns
        return values if needs_float32 else cast_to_precision(values, self.settings.precision)

    @cached_property
    def _schedule(self) -> MinibatchSchedule:
        return MinibatchSchedule(
            self.settings.rollout_fragment_length,
            self.critics.sequence_counts,
            self.policy.memory_size > 0,
            self.settings.num_minibatches,
        )

    def standardize_partitions(
        self, weights: Tensors, advantages: Tensor, values: Tensor, acting: Tensor, advantage_weights: Tensor
    ) -> Tensors:
        """Standardise self-play and cross-play apart, so that λ_XP alone sets their balance."""
        split = partial(torch.split, split_size_or_sections=self.critics.sequence_counts, dim=2)
        partitions = zip(
            *map(split, (advantages, advantages + values, acting, advantage_weights)), strict=True
        )
        parts: dict[str, list[Tensor]] = {"advantages": [], "targets": [], "loss_weights": []}
        for critic_index, (advantage, returns, acted, advantage_weight) in enumerate(partitions):
            mask = acted * (advantage_weight != 0)
            parts["advantages"].append(advantage_weight * losses.standardize_advantages(advantage, mask))
            parts["targets"].append(self.critics.normalize_targets(weights, critic_index, returns))
            parts["loss_weights"].append(mask / mask.sum((1, 2), keepdim=True).clamp(min=1))
        return {name: torch.cat(part, dim=2).float() for name, part in parts.items()}
