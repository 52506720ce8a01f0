import numpy as np
import pytest
import torch
from trainers import (
    collect_sample,
    create_method,
    create_small_trainer,
    create_trainer,
    run_until_finished,
)

from lipo_envs import InputError
from lipo_envs.source import EnvSource
from lipo_rllib import Population, evaluate
from lipo_rllib.config.settings import resolve_settings
from lipo_rllib.experiments.training_run import TrainingRun
from lipo_rllib.methods.hsp import selection
from lipo_rllib.methods.hsp.hidden_rewards import HiddenRewards, enumerate_hidden_rewards
from lipo_rllib.methods.pairs.objective import ROLE_PREFIXES
from lipo_rllib.storage.run_directory import RunDirectory
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.postprocessing import TrainingContext
from lipo_rllib.training.sample import Sample

EVENT_ENV = "event_envs:EventMatching"


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        # `task` has two values and is never 0, which leaves at most two other varied weights.
        ("cramped_room", 2 * (1 + 7 + 18)),
        ("forced_coordination", 2 * (1 + 5 + 9)),
        ("random1_m", 108 - 28 - 8),  # all, but those with four or five
    ],
)
def test_the_number_of_hidden_rewards_in_a_kitchen(layout, expected):
    env = EnvSource("overcooked-ai", {"layout": layout}).make(1)
    weights = enumerate_hidden_rewards(env.get_event_weights(), env.event_names)
    assert len(np.unique(weights, axis=0)) == len(weights) == expected
    assert (weights[:, env.event_names.index("soup_from_pot")] == 5).all()


def test_candidates_get_hidden_rewards_and_responses_are_measured():
    postprocessor = HiddenRewards(np.array([[10, 0.5]]), EnvAllocation(2, 2, 1, 0, 0), decay=0.5)
    context = TrainingContext(None, None, 0, postprocessor.create_state(), None)

    def process_step(event_counts, env_reward, continues, done):
        """The rows are the candidate, the response, the response and the candidate."""
        steps = {
            "event_counts": np.array(event_counts).reshape(1, 4, 1),
            "env_rewards": np.full((1, 4), env_reward),
            "rewards": np.full((1, 4), env_reward + 100),  # with shaping
            "done": np.full((1, 4), done),
        }
        sample = Sample({"continues": np.full((2, 4), continues)}, steps, None, np.array([0, 0, 1, 1]))
        return postprocessor.process_sample(sample, context).steps["rewards"][0].tolist()

    assert process_step([1, 2, 3, 0], 4.0, False, False) == [10 + 2, 104, 104, 2]
    process_step([0, 1, 1, 0], 2.0, True, True)
    assert context.state["mean_features"].tolist() == [[[3, 6], [4, 6]]]
    process_step([0, 0, 1, 0], 0.0, False, True)  # the earlier episode now weighs a third
    np.testing.assert_allclose(context.state["mean_features"], [[[1, 2], [2, 2]]])


def test_env_rewards_exclude_shaping():
    trainer = create_small_trainer(
        "overcooked-ai", method="hsp", rollout_fragment_length=60, reward_shaping=1
    )
    steps = collect_sample(trainer).steps
    placements = steps["event_counts"][..., EnvSource("overcooked-ai").make(1).event_names.index("placement")]
    assert placements.any()
    assert ((steps["rewards"] - steps["env_rewards"])[placements > 0] >= 3).all()


def test_greedy_selection_maximises_the_summed_distance():
    vectors = np.array([[0, 0], [4, 4], [2, 2], [5, 0], [0, 3.0]])
    # The distances from row 0 are 8, 4, 5 and 3. With those from row 1, the rest sum to 8, 10 and 8.
    assert selection.select_by_l1_distance(vectors, 3, first_index=0) == [0, 1, 3]


@pytest.mark.parametrize("max_exhaustive_values", [selection.MAX_EXHAUSTIVE_VALUES, 0])
def test_br_div_selection_maximises_the_determinant(max_exhaustive_values, monkeypatch):
    monkeypatch.setattr(selection, "MAX_EXHAUSTIVE_VALUES", max_exhaustive_values)
    vectors = np.array([[0.8, 0.8], [1, 0], [0.1, 0.1], [0, 0.9]])
    # The longest row spans an area of at most 0.8 with another, and rows 1 and 3 span 0.9.
    assert sorted(selection.select_by_determinant(vectors, 2)) == [1, 3]
    assert len(set(selection.select_by_determinant(vectors, 3))) == 3  # more than the rank


@pytest.mark.parametrize(("min_return", "expected"), [(-1, [0, 2]), (1, [1, 3]), (10.5, [1, 2])])
def test_failing_candidates_are_selected_only_if_too_few_succeed(min_return, expected):
    features = np.array([[[9.0, 0]], [[4, 10.2]], [[3, 11]], [[0, 10]]])  # an event count and the return
    rng = np.random.default_rng(0)
    assert selection.select_candidates(features, 2, "br-div", min_return, rng) == expected


def test_a_run_saves_the_selected_candidates_and_their_responses(tmp_path):
    settings = {"env": "foraging", "method": "hsp", "iterations": 1, "population_size": 2, "memory_size": 2}
    settings |= {"self_play_games": 4, "rollout_fragment_length": 4, "num_processes": 1}
    with TrainingRun(resolve_settings(settings), RunDirectory(tmp_path), {}) as run, run.start_training():
        run.trainer.method.state["mean_features"][..., -1] = np.array([0, 5, 0, 7])[:, None]
        run.run_iteration()
    for path, prefix in zip([tmp_path, tmp_path / "responses"], ROLE_PREFIXES, strict=True):
        assert torch.equal(Population.load(path).actors, run.trainer.model_state[f"{prefix}actor"][[1, 3]])
    responses = Population.load(tmp_path / "responses")
    fingerprints = tuple(member.compute_fingerprint() for member in Population.load(tmp_path))
    assert responses.provenance.is_paired
    assert responses.provenance.partner_fingerprints == fingerprints


def test_hidden_rewards_give_partners_that_need_different_responses():
    def evaluate_responses(weight):
        trainer = create_trainer(
            EVENT_ENV,
            method="hsp",
            event_weights={"left": [0, weight], "middle": [0, weight / 2]},
            candidate_selection="br-div",
            population_size=3,
            iterations=25,
            lr=0.03,
            entropy_coeff=0,
            hidden_sizes=[8],
            precision="float32",
            self_play_games=256,
            rollout_fragment_length=1,
            num_epochs=2,
            num_minibatches=1,
        )
        run_until_finished(trainer)
        responses = trainer.get_responses()
        return evaluate(responses, trainer.get_population(), best_responses=responses[::-1], episodes=50)

    result = evaluate_responses(10)
    returns = np.array(result["returns"])
    np.testing.assert_allclose(np.sort(returns.diagonal()), [1, 1, 2], atol=0.15)
    assert returns[~np.eye(3, dtype=bool)].max() < 0.15
    np.testing.assert_allclose(np.mean(result["best_response_returns"], 1), returns.diagonal(), atol=0.15)
    assert np.min(evaluate_responses(0)["returns"]) > 1.7


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        ("cmg-toy", {}, "needs the environment's event counts, and cmg-toy has none"),
        (EVENT_ENV, {}, "needs event_weights for some of left, middle, right"),
        (EVENT_ENV, {"event_weights": {"lft": [1]}}, "unknown event 'lft'. Did you mean 'left'"),
        (EVENT_ENV, {"event_weights": {"left": []}}, "event_weights.*at least 1 item"),
        (EVENT_ENV, {"event_weights": dict.fromkeys(["left", "middle", "right", "task"], (1, 2))}, "lack 0"),
        ("foraging", {"event_weights": {"collect": list(range(200))}}, "153,600 combinations"),
        ("foraging", {"population_size": 129}, "at most 256 candidates, not 258"),
    ],
)
def test_what_hsp_cannot_train_is_rejected(env, settings, cause):
    with pytest.raises(InputError, match=cause):
        create_method(env, method="hsp", **settings)
