"""The mathematics of QMIX (Rashid et al., 2018), as pure functions. The model axis is first."""

import torch
from torch import Tensor
from torch.nn.functional import elu

from lipo_rllib.training.losses import compute_gae, update_running_moments

MIXER_WIDTH = 32
# Low, so that the reward scale persists after exploration, which causes the rewards' variance, has decayed.
REWARD_MOMENT_RATE = 1e-3


def get_mixer_parameter_count(seat_count: int) -> int:
    return (seat_count + 2) * MIXER_WIDTH + 1


def center_utilities(utilities: Tensor, head_sizes: list[int]) -> Tensor:
    """Return `[member, action, row]` less each head's mean, as in a dueling network (Wang et al., 2016).

    The state's value is then left to the mixer, and errors in it no longer decide which action is best.
    """
    return torch.cat(
        [head - head.mean(1, keepdim=True) for head in utilities.split(head_sizes, dim=1)], dim=1
    )


def mix_utilities(mixer_parameters: Tensor, utilities: Tensor) -> Tensor:
    """Return Q_tot = |w₂| · ELU(|W₁| (Q¹, Q², ...) + b₁) + v for each `[model, row]`.

    It is monotonic in each Q of the `[model, seat, row]` `utilities`. `mixer_parameters` is
    `[model, value, row]`: W₁ by seat, b₁, w₂, then v.
    """
    seat_count = utilities.shape[1]
    width = (mixer_parameters.shape[1] - 1) // (seat_count + 2)
    first_weights, bias, second_weights, value = mixer_parameters.split(
        [seat_count * width, width, width, 1], 1
    )
    hidden = (first_weights.abs().unflatten(1, (seat_count, width)) * utilities[:, :, None]).sum(1) + bias
    return (second_weights.abs() * elu(hidden)).sum(1) + value[:, 0]


def compute_td_targets(
    rewards: Tensor,
    next_values: Tensor,
    nonterminal: Tensor,
    has_next_step: Tensor,
    gamma: float,
    lambda_: float,
) -> Tensor:
    """Return Peng's Q(λ) over `[model, time, sequence]`: y_t = r_t + γ ((1 - λ) Q_{t+1} + λ y_{t+1}).

    Where `nonterminal` is 0, y is r. Where `has_next_step` is 0, y is r + γ Q, as it always is with λ = 0.
    """
    trace_decays = lambda_ * nonterminal * has_next_step
    bootstrap_values = (nonterminal - trace_decays) * next_values
    return compute_gae(rewards, torch.zeros_like(rewards), bootstrap_values, trace_decays, gamma)


def update_reward_moments(moments: Tensor, rewards: Tensor, nonterminal: Tensor, gamma: float) -> None:
    """Update in place the `[model, 3, 3]` moments of rewards, `nonterminal` and centred rewards."""
    moments[:, 0] = update_running_moments(moments[:, 0], rewards, REWARD_MOMENT_RATE)
    moments[:, 1] = update_running_moments(moments[:, 1], nonterminal, REWARD_MOMENT_RATE)
    centered_rewards = _center_rewards(moments, rewards, nonterminal, gamma)
    moments[:, 2] = update_running_moments(moments[:, 2], centered_rewards, REWARD_MOMENT_RATE)


def standardize_rewards(moments: Tensor, rewards: Tensor, nonterminal: Tensor, gamma: float) -> Tensor:
    """Return `[model, time, sequence]` rewards whose values are the real ones, shifted and scaled."""
    scale = (moments[:, 2, 2] + moments[:, 2, 1].square()).sqrt() + 1e-9 * moments[:, 0, 1].abs() + 1e-100
    return (_center_rewards(moments, rewards, nonterminal, gamma) / scale[:, None, None]).float()


def _center_rewards(moments: Tensor, rewards: Tensor, nonterminal: Tensor, gamma: float) -> Tensor:
    """Shape by a constant potential, the mean reward's value, which leaves the optimal policy unchanged."""
    potential = moments[:, 0, 1] / (1 - gamma * moments[:, 1, 1]).clamp(min=1e-3)
    return rewards - potential[:, None, None] * (1 - gamma * nonterminal.double())
