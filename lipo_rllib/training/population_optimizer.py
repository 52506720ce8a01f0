"""Descends an objective for a range of models, with Adam."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from lipo_rllib.models.cpu_kernels import use_onednn_matmul
from lipo_rllib.training.cuda_graphs import GraphedFunction
from lipo_rllib.training.losses import clip_gradients_per_model
from lipo_rllib.training.objective import Coefficients, Objective, Tensors
from lipo_rllib.training.sample import Sample
from lipo_rllib.utils.seeding import IterationStream, create_iteration_rng

ADAM_OPTIONS = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-5,
    "weight_decay": 0.0,
    "amsgrad": False,
    "maximize": False,
}


def create_model_state(objective: Objective, device: torch.device) -> Tensors:
    """Return all models' initial weights and Adam state, by their checkpoint keys.

    Every tensor has the model axis first, except each network's scalar `step`.
    """
    models = [objective.initialize_model(index) for index in range(objective.model_count)]
    state = {name: torch.stack([model[name] for model in models]).to(device) for name in models[0]}
    for name in objective.networks:
        state[f"{name}.step"] = torch.zeros((), device=device)
        state[f"{name}.exp_avg"] = torch.zeros_like(state[name])
        state[f"{name}.exp_avg_sq"] = torch.zeros_like(state[name])
    return state


def select_models(state: Tensors, models: range) -> Tensors:
    """Return views of the rows of `models`. Scalars are copied, since each range of models advances them."""
    return {
        name: tensor[models.start : models.stop] if tensor.ndim else tensor.clone()
        for name, tensor in state.items()
    }


def reinitialize_models(objective: Objective, state: Tensors, models: Sequence[int], iteration: int) -> None:
    """Give `models` new weights in `state`."""
    for model_index in models:
        for name, tensor in objective.initialize_model(model_index, iteration).items():
            state[name][model_index] = tensor
        # The second moments stay: models share Adam's step count, so zeros would get no bias correction.
        for name in objective.networks:
            state[f"{name}.exp_avg"][model_index] = 0


class PopulationOptimizer:
    """Updates `state`, a range of the rows of `create_model_state`, in place.

    With `use_graph`, all gradient steps of an iteration replay as one CUDA graph, if the objective allows it.
    """

    def __init__(self, objective: Objective, state: Tensors, use_graph: bool = False) -> None:
        self.objective = objective
        self.state = state
        self._weights = state | {name: state[name].detach().requires_grad_() for name in objective.networks}
        self._graph = None
        if use_graph and objective.is_capturable:
            self._graph = GraphedFunction(self._run_static_epochs, next(iter(state.values())).device)
        self._adam_tensors = {
            name: [_split_models(state[key]) for key in (name, f"{name}.exp_avg", f"{name}.exp_avg_sq")]
            for name in objective.networks
        }

    @use_onednn_matmul()
    def update_models(self, sample: Sample, coefficients: Coefficients, iteration: int) -> Tensors:
        """Train on the sample's rows, which are those of its models. Returns each model's mean metrics."""
        rng = create_iteration_rng(self.objective.settings.seed, iteration, IterationStream.MINIBATCHES)
        inputs = self.objective.load_sample(self._weights, sample, rng)
        if self._graph is None:
            return self._run_epochs(inputs, coefficients)
        inputs["lambda_xp"] = torch.tensor(coefficients.lambda_xp, dtype=torch.float64)
        # A λ_MI of 0 is left out, which selects a graph that skips the discriminator.
        scalars = [coefficients.lr, coefficients.entropy_coeff]
        if coefficients.lambda_mi > 0:
            scalars.append(coefficients.lambda_mi)
        inputs["scalars"] = torch.tensor(scalars, dtype=torch.float32)
        return self._graph(inputs)

    def _run_static_epochs(self, inputs: Tensors) -> Tensors:
        lr, entropy_coeff, *lambda_mi = inputs["scalars"].unbind()
        coefficients = Coefficients(
            lr, entropy_coeff, inputs["lambda_xp"], lambda_mi[0] if lambda_mi else 0.0
        )
        return self._run_epochs(inputs, coefficients)

    def _run_epochs(self, inputs: Tensors, coefficients: Coefficients) -> Tensors:
        objective = self.objective
        uses_mi = isinstance(coefficients.lambda_mi, Tensor) or coefficients.lambda_mi > 0
        history = defaultdict(list)
        for index, minibatch in enumerate(objective.iterate_minibatches(self._weights, inputs, coefficients)):
            # A discriminator that does not affect the actor gets one step, which keeps it measurable.
            train_discriminator = uses_mi or index == 0
            loss, metrics = objective.compute_loss(
                self._weights, minibatch, coefficients, train_discriminator
            )
            self._apply_gradients(loss.sum(), coefficients.lr)
            for name, values in (metrics | {"total_loss": loss.detach()}).items():
                history[name].append(values)
        return {name: torch.stack(values).mean(0) for name, values in history.items()}

    def _apply_gradients(self, loss: Tensor, lr: float | Tensor) -> None:
        all_names = list(self.objective.networks)
        all_gradients = torch.autograd.grad(
            loss, [self._weights[name] for name in all_names], allow_unused=True
        )
        gradients = {
            name: gradient.contiguous()
            for name, gradient in zip(all_names, all_gradients, strict=True)
            if gradient is not None
        }
        if (max_norm := self.objective.settings.grad_clip) is not None:
            for gradient in gradients.values():
                clip_gradients_per_model(gradient, max_norm)

        arguments: list[list[Tensor]] = [[], [], [], [], []]
        for name, gradient in gradients.items():
            step = self.state[f"{name}.step"].add_(1)
            weights, first_moments, second_moments = self._adam_tensors[name]
            parts = (weights, _split_models(gradient), first_moments, second_moments, [step] * len(weights))
            for argument, part in zip(arguments, parts, strict=True):
                argument.extend(part)
        # This is the kernel of torch.optim.Adam(fused=True), whose class imports torch._dynamo for seconds.
        torch._fused_adam_(*arguments[:4], [], arguments[4], lr=lr, **ADAM_OPTIONS)  # type: ignore[call-overload]


def _split_models(stack: Tensor) -> Sequence[Tensor]:
    """On the CPU, Adam rounds the tail of a tensor differently, so each model must be a tensor of its own."""
    return stack.unbind() if stack.is_cpu else [stack]
