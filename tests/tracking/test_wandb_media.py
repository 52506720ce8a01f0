"""What W&B's final media say about the saved members."""

import pytest
from trainers import create_trainer, run_iterations

from lipo_rllib.tracking.wandb_media import get_outcome_shares


@pytest.mark.parametrize(("method", "has_outcomes"), [("multi-sp", True), ("fcp", False), ("comedi", False)])
def test_outcomes_are_given_only_if_the_saved_members_played_them(method, has_outcomes):
    trainer = create_trainer("cmg-toy", method=method, population_size=4)
    run_iterations(trainer, 1)
    outcome_shares = get_outcome_shares(trainer.statistics, trainer.method)
    assert len(outcome_shares or ()) == 4 * has_outcomes
