import re
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from trainers import (
    ENV_SHAPES,
    assert_same_state,
    create_method,
    create_small_trainer,
    create_toy_trainer,
    create_trainer,
    evaluate_trainer,
    run_iterations,
    run_until_finished,
)

from lipo_envs import InputError
from lipo_rllib.config.settings import METHODS
from lipo_rllib.config.yaml_io import parse_yaml

METHODS_PAGE = Path(__file__).parents[2] / "docs/methods.md"
TWO_MEMBERS_PER_MODEL = {"num_latents": 2, "num_snapshots": 2}


@pytest.mark.parametrize(
    ("method", "shape"),
    [
        *product(["lipo-paper", "multi-sp-mi", "fcp", "mep"], ENV_SHAPES),
        *product(["specialists"], ["constant", "truncated", "three seats"]),
        *product(["multi-maven"], ["constant", "truncated", "masks"]),
        ("trajedi", "masks"),
    ],
)
def test_two_workers_train_members_as_one_would(method, shape):
    settings = TWO_MEMBERS_PER_MODEL | ENV_SHAPES[shape] | {"method": method, "replay_size": 20}
    trainer = create_small_trainer(**settings)
    sharded_trainer = create_small_trainer(**settings, worker_count=2)
    initial_actors = trainer.actors.clone()
    run_iterations(trainer, 2)
    run_iterations(sharded_trainer, 2)
    assert len(sharded_trainer.workers.env_shards) == 2
    np.testing.assert_allclose(sharded_trainer.actors, trainer.actors, atol=1e-5)
    assert ((trainer.actors - initial_actors).abs().amax(dim=1) > 1e-3).all()
    assert np.isfinite(evaluate_trainer(trainer, 2)["returns"]).all()


@pytest.mark.parametrize("method", [name for name in METHODS if name != "generalist"])
def test_a_resumed_run_equals_the_uninterrupted_one(method):
    """It resumes with hidden states, in mid-episode, and after some episodes have ended."""
    settings = {"method": method, "memory_size": 4, "rollout_fragment_length": 30, "restart_at": [2]}
    env = "foraging" if method == "hsp" else "pmr-line"  # hsp needs events
    trainer = create_small_trainer(env, **TWO_MEMBERS_PER_MODEL | settings)
    resumed_trainer = create_small_trainer(env, **TWO_MEMBERS_PER_MODEL | settings)
    run_iterations(trainer, 2)
    resumed_trainer.set_arrays(trainer.get_arrays())
    checkpoint_actors = resumed_trainer.get_population().actors
    run_iterations(trainer, 2)
    run_iterations(resumed_trainer, 2)
    assert_same_state(resumed_trainer, trainer)
    assert torch.equal(resumed_trainer.get_population().actors, trainer.get_population().actors)
    assert not torch.equal(resumed_trainer.get_population().actors, checkpoint_actors)


@pytest.mark.parametrize("method", ["sp-mi", "multi-sp-mi", "lipo-paper", "fcp", "mep"])
def test_a_population_of_one_learns(method):
    trainer = create_toy_trainer(method, population_size=1)
    run_iterations(trainer, 40)
    assert evaluate_trainer(trainer)["returns"][0][0] > 2.8


@pytest.mark.parametrize(
    ("method", "neutral_settings"),
    [
        ("mep", {"mep_alpha": 0}),
        ("specialists", {"specialist_bonus": 0, "restart_at": [1], "entropy_coeff": 0.02}),
        ("fcp", {"num_snapshots": 1}),
        ("multi-sp-mi", {"num_latents": 1, "lambda_mi": 0}),
    ],
)
def test_without_its_term_a_method_equals_multi_sp(method, neutral_settings):
    def train_actors(name):
        trainer = create_small_trainer("pmr-line", method=name, **neutral_settings)
        run_iterations(trainer, 3)
        return trainer.get_population().actors

    assert torch.equal(train_actors(method), train_actors("multi-sp"))


@pytest.mark.parametrize(
    ("env", "method", "settings", "cause"),
    [
        ("games:memory", "specialists", {}, "games:memory lists none"),
        ("cmg-toy", "sp-mi", {"population_size": 257}, "at most 256 members"),
        ("cmg-toy", "sp-mi", {"num_learners": 2}, "more than the 1 models"),
        ("cmg-toy", "multi-sp-mi", {"population_size": 4, "num_latents": 3}, "no multiple"),
        ("cmg-toy", "fcp", {"population_size": 4, "num_snapshots": 3}, "no multiple"),
        ("cmg-toy", "lipo-paper", {"lambda_xp": "auto"}, "needs a number"),
        ("games:mixed_seats", "maven", {}, "continuous action space Box"),
        ("pmr-line", "maven", {"replay_size": 10**7}, "bytes for replay.*Lower replay_size"),
    ],
)
def test_what_a_method_cannot_train_is_rejected(env, method, settings, cause):
    with pytest.raises(InputError, match=cause):
        create_method(env, method=method, **settings)


def test_the_manuals_example_method_learns(tmp_path, monkeypatch):
    section = METHODS_PAGE.read_text().partition("## Your own method")[2]
    (tmp_path / "my_methods.py").write_text(re.search("```python\n(.*?)```", section, re.S)[1])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_methods", raising=False)
    env, *assignments = re.search("```sh\nlipo train (.*) --out", section)[1].split()
    settings = parse_yaml("\n".join(assignments).replace("=", ": ").encode(), "the example command")
    trainer = create_trainer(env, **settings)
    run_until_finished(trainer)
    observation = np.ones(1, np.float32)
    # Self-play alone takes all three to actions 3 to 5, which have the highest return.
    assert [member.agent(seed=0).act(observation) for member in trainer.get_population()] == [0, 1, 2]
    del sys.modules["my_methods"]
