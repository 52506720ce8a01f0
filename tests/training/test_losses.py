import math

import pytest
import torch
from torch.testing import assert_close

from lipo_rllib.training import losses


def as_sequence(*values):
    return torch.tensor(values, dtype=torch.float64)[None, :, None]


def test_advantages_stop_at_an_episodes_end():
    # TD errors: 1 + 0.5·4 - 2 = 1;  2 + 0 - 4 = -2 (terminated);  3 + 0.5·8 - 1 = 6 (bootstrapped).
    advantages = losses.compute_gae(
        as_sequence(1, 2, 3),
        as_sequence(2, 4, 1),
        as_sequence(4, 0, 8),
        trace_decays=as_sequence(0.8, 0, 0.8),
        gamma=0.5,
    )
    assert_close(advantages, as_sequence(1 + 0.5 * 0.8 * -2, -2, 6))


def test_each_member_sets_its_own_scale_from_unmasked_entries():
    values = torch.cat([as_sequence(1, 3, 2), as_sequence(100, 500, -7)])  # 2 ± 1 and 300 ± 200
    result = losses.standardize_advantages(values, mask=as_sequence(1, 1, 0).expand(2, -1, -1))
    assert_close(result, as_sequence(-1, 1, 0).expand(2, -1, -1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("value", [0.0, 0.1, 1e9])
def test_equal_advantages_stay_zero(value):
    assert (
        losses.standardize_advantages(as_sequence(value, value, value), as_sequence(1, 1, 1)).abs().max()
        < 1e-6
    )


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "gradient"),
    [(1.0, 2.0, -2.0, -2.0), (1.5, 2.0, -2.6, 0.0), (0.5, -2.0, 1.4, 0.0), (1.5, -2.0, 3.0, 3.0)],
)
def test_the_surrogate_has_no_gradient_past_the_clip_in_both_directions(ratio, advantage, loss, gradient):
    log_prob = torch.tensor(math.log(ratio), requires_grad=True)
    result = losses.compute_clipped_surrogate(log_prob, torch.tensor(0.0), torch.tensor(advantage), clip=0.3)
    result.backward()
    assert (result.item(), log_prob.grad.item()) == pytest.approx((loss, gradient))


def test_latent_cross_entropy():
    logits = torch.tensor([[[1.0, 3.0], [3.0, 1.0]]]).log()  # q is (1/4, 3/4), then (3/4, 1/4)
    cross_entropy = losses.compute_latent_cross_entropy(logits, torch.tensor([[0, 0]]))
    assert_close(cross_entropy, torch.tensor([[math.log(4), math.log(4 / 3)]]))


@pytest.mark.parametrize("factor", [0.5, 50.0])
def test_scale_gradient_leaves_the_value(factor):
    value = torch.tensor(3.0, requires_grad=True)
    scaled = losses.scale_gradient(value, factor)
    scaled.backward()
    assert (scaled.item(), value.grad.item()) == (3.0, factor)


def test_gradients_are_clipped_for_each_model():
    gradients = torch.tensor([[3.0, 4.0], [0.3, 0.4], [0.0, 0.0]])
    losses.clip_gradients_per_model(gradients, 1.0)
    assert_close(gradients, torch.tensor([[0.6, 0.8], [0.3, 0.4], [0.0, 0.0]]))


def test_moments_start_from_the_first_batch_and_then_mix():
    moments = losses.update_running_moments(
        torch.zeros(1, 3, dtype=torch.float64), as_sequence(1, 3), rate=0.5
    )
    assert moments.tolist() == [[0.5, 2, 1]]
    # A third of 2 ± 1 and two thirds of exactly 5: the mean is 4, and the variance (1 + 4)/3 + 2/3.
    assert losses.update_running_moments(moments, as_sequence(5, 5), rate=0.5)[0].tolist() == pytest.approx(
        [0.75, 4, 7 / 3]
    )
