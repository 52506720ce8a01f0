import numpy as np
import torch
from trainers import create_toy_trainer, evaluate_trainer, run_iterations

from lipo_rllib.methods.fcp import find_nearest_slots, find_redundant_snapshot


def test_snapshots_are_kept_and_selected_by_return():
    assert find_redundant_snapshot(np.array([0, 4, 5, 5.5, 10])) == 2  # its neighbours are 1.5 apart
    assert find_redundant_snapshot(np.array([3, 3, 2.9, 10, 7])) == 1  # the untrained one stays
    assert find_nearest_slots(np.array([0, 9, 4, 0.5]), np.array([0, 3, 6])) == [0, 2, 1]


def test_members_range_from_untrained_to_trained_also_in_an_extended_run():
    trainer = create_toy_trainer("fcp", population_size=8, lr=1e-3)
    for iteration_count in (60, 30):
        run_iterations(trainer, iteration_count)
        returns = np.diagonal(evaluate_trainer(trainer, 2000)["returns"]).reshape(2, 4)
        np.testing.assert_allclose(returns, [np.linspace(1, 3, 4)] * 2, atol=0.35)  # random play gets 36 / 36
        assert trainer.method.state["actors"].shape[:2] == (2, 16)
    assert torch.equal(
        trainer.get_population().actors[4], trainer.method.objective.initialize_model(1)["actor"]
    )
