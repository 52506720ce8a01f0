"""From a study's file to its tasks and their digests."""

from collections import Counter
from pathlib import Path

import pytest

from lipo_envs import InputError
from lipo_rllib.config.settings import Settings
from lipo_rllib.config.yaml_io import format_yaml, parse_assignment, read_settings
from lipo_rllib.studies.digests import FORMAT_1_SETTINGS
from lipo_rllib.studies.study_config import plan_study

TUNE_CONFIGS = Path(__file__).parents[2] / "tune_configs"
CONFIG = {
    "methods": ["lipo", "multi-sp"],
    "games": {"cmg-toy": {"sizes": [2, 4]}, "own": {"env": "games:matching", "sizes": [4]}},
    "seeds": [7, 3],
}


def create_tasks(*words, **changes):
    return plan_study(CONFIG | changes, map(parse_assignment, words)).create_selected_tasks()


def test_the_bundled_study_is_the_papers_and_each_method_is_tuned_equally():
    study, tuning = (
        plan_study(read_settings(TUNE_CONFIGS / name)).create_selected_tasks()
        for name in ("solutions.yaml", "solutions-tuning.yaml")
    )
    assert [task.key.seed for task in study] == [0] * 112 + [1] * 112 + [2] * 112
    trial_counts = Counter((task.key.game, task.key.method, task.key.seed) for task in tuning)
    assert set(trial_counts.values()) == {4} and min(seed for _, _, seed in trial_counts) == 100
    untuned = ("lipo", "multi-sp")  # one adapts its coefficient, and the other has none
    assert {key[:2] for key in trial_counts} >= {
        task.key[:2] for task in study if task.key.method not in untuned
    }


def test_a_file_saved_on_windows_has_the_same_create_tasks(tmp_path):
    text = format_yaml(CONFIG) + "method_settings:\n  lipo:\n    any:\n      lr: 3e-4\n"
    (tmp_path / "study.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    expected = create_tasks(method_settings={"lipo": {"any": {"lr": 0.0003}}})
    assert plan_study(read_settings(tmp_path / "study.yaml")).create_selected_tasks() == expected


def test_a_subset_has_the_same_tasks_as_the_full_study():
    all_tasks = create_tasks()
    assert create_tasks("methods=[multi-sp]", "games=own", "seeds=[3]") == all_tasks[-1:]
    assert create_tasks("sizes=[2]", "max_concurrent_trials=1") == [*all_tasks[:2], *all_tasks[6:8]]


def test_later_settings_win():
    changes = {
        "games": {"cmg-toy": {"sizes": [2], "lr": 0.2, "gamma": 0.2, "lambda_": 0.2, "epsilon": 0.2}},
        "method_settings": {"lipo": {"any": {"gamma": 0.3, "lambda_": 0.3}, "cmg-toy": {"lambda_": 0.4}}},
    }
    settings = [task.settings for task in create_tasks("epsilon=0.5", lr=0.1, clip_param=0.1, **changes)[:2]]
    assert [
        (value.clip_param, value.lr, value.gamma, value.lambda_, value.epsilon) for value in settings
    ] == [
        (0.1, 0.2, 0.3, 0.4, 0.5),
        (0.1, 0.2, 0.2, 0.2, 0.5),
    ]


@pytest.mark.parametrize(
    ("word", "stale_methods"),
    [
        ("iterations=7", {"lipo", "multi-sp"}),
        ("episodes=7", {"lipo", "multi-sp"}),
        ("lambda_xp=0.77", {"lipo"}),
        ("aggregator=mean", {"lipo"}),
        ("revisions={multi-sp: 1}", {"multi-sp"}),
        ("num_env_runners=1", set()),
        ("keep_runs=false", set()),
    ],
)
def test_a_digest_changes_only_for_the_methods_that_a_change_affects(word, stale_methods):
    pairs = zip(create_tasks(), create_tasks(word), strict=True)
    assert {old.key.method for old, new in pairs if old.digest != new.digest} == stale_methods


def test_a_digest_is_unchanged_by_new_settings():
    """If this fails, every study that users have stored is run again."""
    assert create_tasks("games=own", "methods=multi-sp", "iterations=7")[0].digest == "d245501bfc675"


@pytest.mark.parametrize(
    ("word", "changes", "message"),
    [
        ("games=[cmg-s]", {}, "unknown game of this study 'cmg-s'"),
        ("sizes=[3]", {}, r"3 is none of the study's sizes for these games, \[2, 4\]"),
        ("methods=[]", {}, r"methods=\[\] is not valid"),
        ("methods=[lippo]", {}, "Did you mean 'lipo'"),
        ("seed=1", {}, "a study takes seeds, not seed"),
        ("size=1", {}, "Did you mean 'sizes'"),
        ("gamma=2", {}, "lipo in cmg-toy: gamma=2 is not valid"),
        ("seeds=1", {"games": ["cmg-s"]}, "games should be like"),
        ("seeds=1", {"games": {"cmg-s": {}}}, "the study has no games.cmg-s.sizes"),
        ("method_settings={lipo: {lr: 1}}", {}, "method_settings should be like"),
        ("method_settings={lipo: {onw: {}}}", {}, "Did you mean 'own'"),
        ("method_settings={multi-sp: {any: {lambda_xp: 1}}}", {}, "fixes lambda_xp"),
        ("method_settings={multi-sp: {any: {Lambda_XP: 1}}}", {}, "fixes lambda_xp"),
    ],
)
def test_a_mistake_is_named(word, changes, message):
    with pytest.raises(InputError, match=message):
        create_tasks(word, **changes)


def test_a_later_setting_changes_a_task_only_when_it_is_not_at_its_default():
    assert "reward_shaping" in Settings.model_fields.keys() - FORMAT_1_SETTINGS
    identities = [
        [(task.digest, task.name) for task in create_tasks(*words)]
        for words in ([], ["reward_shaping={0: 1, 200: 0}", "device=cpu"], ["reward_shaping=0.25"])
    ]
    assert identities[0] == identities[1]
    assert not {*sum(identities[0], ())} & {*sum(identities[2], ())}


def test_a_users_method_takes_its_own_settings_into_its_digest():
    def create_task(weight):
        return create_tasks(
            methods=["my:Method"], method_settings={"my:Method": {"any": {"weight": weight}}}
        )[0]

    assert create_task(2).settings.weight == 2
    assert create_task(2).digest != create_task(3).digest


@pytest.mark.parametrize(
    ("name", "options", "location", "task_count"),
    [
        ("solutions", ["--csv"], "solutions.csv", 336),
        ("solutions-tuning", ["--csv"], "solutions-tuning.csv", 96),
        ("generalists", ["seeds=[3,4]", "--out"], "generalists", 122),
    ],
)
def test_the_committed_results_count_as_done(lipo, name, options, location, task_count):
    output = lipo(
        "study",
        TUNE_CONFIGS / f"{name}.yaml",
        *options,
        TUNE_CONFIGS.parent / "results" / location,
        "--check",
    )
    assert output.out == f"0 of {task_count} tasks are left to run\n"
