"""TrajeDi's Jensen-Shannon divergence, as pure functions in log space."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from lipo_rllib.training.losses import compute_gae


class Divergence(NamedTuple):
    """The estimate, and its derivatives by the log-probabilities ℓ, which add up to its whole gradient."""

    value: Tensor
    own_gradient: Tensor  # [time, acting member, env, seat]: by the ℓ of the member that acted
    other_gradients: Tensor  # [member, time, acting member, env, seat]: by each other member's ℓ, else 0


def compute_jensen_shannon(log_probs: Tensor, acting: Tensor, done: Tensor, discount: float) -> Divergence:
    """Return JSD = mean_k E_{τ∼π_k} f_k(τ) of Lupu et al. (2021), where τ is one seat's episode:

        log δ_{k,t} = Σ_u discount^|t-u| ℓ_{k,u}        f_k(τ) = mean_t (log δ_{k,t} - log mean_j δ_{j,t})

    The derivatives are of N · JSD. They are those of f_k + sg(f_k - b) Λ_k, where Λ_k sums ℓ_k over all
    seats, and the baseline b comes from the acting member's other environments.

    Args:
        log_probs: `[member, time, acting member, env, seat]`: each member's ℓ of each one's self-play.
        acting: `[time, acting member, env, seat]`: whether the seat acted.
        done: Likewise, whether the step ended an episode.
        discount: The kernel's.
    """
    member_count, _, _, env_count, seat_count = log_probs.shape
    acting = acting.float()
    continues = (~done).float()
    log_shares = _smooth_over_time(log_probs * acting, discount * continues).log_softmax(0)
    episode_counts = count_episodes(done)[:, None, None]
    step_counts = _smooth_over_time(acting[None], continues)[0].clamp(min=1)
    step_weights = acting / (step_counts * seat_count * episode_counts)
    terms = step_weights * (_select_acting_member(log_shares) + math.log(member_count))

    is_acting_member = torch.eye(member_count)[:, None, :, None, None]
    direct_gradients = step_weights * (is_acting_member - log_shares.exp())
    direct_gradients = _smooth_over_time(direct_gradients, discount * continues) * acting
    score_term = _smooth_over_time(terms[None], continues)[0].sum(3, keepdim=True)
    own_gradient = _select_acting_member(direct_gradients) + score_term
    baseline = (own_gradient.sum(2, keepdim=True) - own_gradient) / max(1, env_count - 1)
    return Divergence(
        terms.sum() / member_count,
        (own_gradient - baseline) * acting,
        direct_gradients * (1 - is_acting_member),
    )


def count_episodes(done: Tensor) -> Tensor:
    """Return each member's number of whole or partial episodes in `[time, member, env, seat]`."""
    return (done[:-1, :, :, 0].sum(0) + 1).sum(1)


def _select_acting_member(values: Tensor) -> Tensor:
    return values.diagonal(dim1=0, dim2=2).movedim(-1, 1)


def _smooth_over_time(values: Tensor, decays: Tensor) -> Tensor:
    """Return Σ_u c^|t-u| x_u over `[member, time, ...]`. `decays[t]` is c between steps t and t + 1."""
    if values.shape[1] == 1:
        return values
    zero = values.new_zeros(())
    future_sums = compute_gae(values, zero, zero, decays[None], 1)
    past_sums = compute_gae(values.flip(1), zero, zero, decays.flip(0).roll(-1, 0)[None], 1).flip(1)
    return future_sums + past_sums - values
