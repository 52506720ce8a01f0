import numpy as np
import pytest
import torch
from trainers import ENV_SHAPES, collect_sample, create_small_trainer

from lipo_rllib.methods import likelihoods


@pytest.mark.parametrize("shape", ENV_SHAPES)
def test_each_members_likelihoods_match_those_recorded_when_it_acted(shape, monkeypatch):
    monkeypatch.setattr(likelihoods, "MAX_PASS_SIZE", 60)  # passes of 3 rows, which split environments
    trainer = create_small_trainer(**ENV_SHAPES[shape], method="multi-sp")
    trainer.actors.normal_(0, 0.2, generator=torch.Generator().manual_seed(0))
    hidden_state = None
    for _ in range(2):  # the second sample starts in mid-episode
        sample = collect_sample(trainer)
        actors = trainer.actors.clone().requires_grad_()
        log_probs, hidden_state = likelihoods.log_likelihoods(
            trainer.method.policy, actors, sample.frames, sample.steps, hidden_state
        )
        hidden_state = None if hidden_state is None else hidden_state.detach()
        recorded_log_probs = sample.steps["log_probs"] * sample.frames["acting"][: log_probs.shape[1]]
        for member, member_log_probs in enumerate(log_probs.detach().numpy()):
            is_own_row = sample.member_indices == member
            differences = member_log_probs - recorded_log_probs
            np.testing.assert_allclose(differences[:, is_own_row], 0, atol=1e-3)
            assert abs(differences[:, ~is_own_row]).max() > 0.01
    log_probs[1].sum().backward()
    assert (actors.grad.abs().sum(1) > 0).tolist() == [False, True, False, False]
