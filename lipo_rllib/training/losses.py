"""The mathematics of the update, as pure functions. The model axis is first, and models never mix."""

import torch
from torch import Tensor


def compute_gae(
    rewards: Tensor, values: Tensor, next_values: Tensor, trace_decays: Tensor, gamma: float
) -> Tensor:
    """Return GAE (Schulman et al., 2016) over `[model, time, sequence]`: A_t = δ_t + γ c_t A_{t+1}.

    `next_values` is 0 where an episode terminated. `trace_decays` is c: λ within an episode, 0 at its end.
    """
    advantages = rewards + gamma * next_values - values
    step_advantages = advantages.unbind(1)
    step_decays = (gamma * trace_decays).unbind(1)
    for time in reversed(range(len(step_advantages) - 1)):
        step_advantages[time].addcmul_(step_decays[time], step_advantages[time + 1])
    return advantages


def standardize_advantages(advantages: Tensor, mask: Tensor) -> Tensor:
    """Centre and scale `[model, time, sequence]` values within each model, counting where `mask` is 1."""
    weights = mask / mask.sum((1, 2), keepdim=True).clamp(min=1)
    centered = advantages - (advantages * weights).sum((1, 2), keepdim=True)
    std = (centered.square() * weights).sum((1, 2), keepdim=True).sqrt()
    # The epsilon is relative, so that no reward scale is special and rounding errors are never amplified.
    return centered * mask / (std + 1e-6 * advantages.abs().amax((1, 2), keepdim=True) + 1e-100)


def compute_clipped_surrogate(
    log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip: float
) -> Tensor:
    """Return PPO's loss for each row, -min(ρA, clip(ρ)A). To lower a return, negate its advantages first."""
    # The cap keeps the ratio of a Gaussian that has moved far from overflowing.
    ratio = (log_probs - old_log_probs).clamp(max=10).exp()
    # Clipping lowers ρA only where that exceeds A + clip |A|, and this form has the cheapest gradient.
    return -(ratio * advantages).clamp(max=advantages.add(advantages.abs(), alpha=clip))


def compute_latent_cross_entropy(logits: Tensor, latents: Tensor) -> Tensor:
    """Return -log q(z) for each `[model, row]`, from the discriminator's `[model, latent, row]` logits."""
    return -logits.log_softmax(1).gather(1, latents[:, None])[:, 0]


def scale_gradient(values: Tensor, factor: float | Tensor) -> Tensor:
    """Return `values` unchanged, but with their gradient multiplied by `factor`."""
    if not isinstance(factor, Tensor) and factor == 0:
        return values.detach()
    return torch.lerp(values.detach(), values, factor)


def clip_gradients_per_model(gradients: Tensor, max_norm: float) -> None:
    """Scale each `[model, parameter]` row down to a norm of at most `max_norm`, in place."""
    gradients *= (max_norm / gradients.norm(dim=1, keepdim=True)).clamp(max=1)


def update_running_moments(moments: Tensor, values: Tensor, rate: float) -> Tensor:
    """Return `[model, (weight, mean, variance)]` moved towards `[model, time, sequence]` values by `rate`.

    The average is debiased, so from zeros it gives the moments of `values`.
    """
    weight, mean, variance = moments.unbind(1)
    new_variance, new_mean = torch.var_mean(values, dim=(1, 2), correction=0)
    weight = (1 - rate) * weight + rate
    step_size = rate / weight
    mean_difference = new_mean - mean
    variance = (1 - step_size) * (variance + step_size * mean_difference.square()) + step_size * new_variance
    return torch.stack([weight, mean + step_size * mean_difference, variance], dim=1)
