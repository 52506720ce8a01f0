"""A study of generalists with several layouts, a self-play row and fixed test partners."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
import yaml
from following import FOLLOWING_ENV, save_partners

from lipo_envs import InputError
from lipo_rllib import Population, evaluate
from lipo_rllib.config.yaml_io import parse_assignment, read_settings
from lipo_rllib.studies.generalists.design import parse_design
from lipo_rllib.studies.generalists.layout_tables import compute_layout_scores
from lipo_rllib.studies.generalists.result_schema import GeneralistRow
from lipo_rllib.studies.generalists.tasks import build_task_graph
from lipo_rllib.studies.result_rows import read_rows
from lipo_rllib.studies.study_config import parse_study_config
from lipo_rllib.studies.summary import summarise_generalists

pytest_plugins = ["experiment_fixtures"]

BUNDLED_STUDY = Path(__file__).parents[2] / "tune_configs/field-benchmarks.yaml"
BOTS = ["held-out", "following:ConstantPolicy"]
DESIGN = {
    "only_in": {"mep": "low"},
    "test_partners": {"low": {"bots": {"partners": BOTS, "best_responses": True}}, "high": {"bots": BOTS}},
    "weights_in_git": False,
}
STUDY = {
    "methods": ["self-play", "mep"],
    "generalists": DESIGN,
    "env": FOLLOWING_ENV,
    "games": {"low": {"sizes": [2]}, "high": {"sizes": [2], "env_config": {"prize": 10.0}}},
    "seeds": [3],
    "episodes": 20,
    "iterations": 2,
    "lr": 0.01,
    "entropy_coeff": 0.01,
    "hidden_sizes": [8],
    "self_play_games": 2,
    "cross_play_games": 2,
    "probe_games": 2,
    "rollout_fragment_length": 3,
    "num_epochs": 1,
    "num_minibatches": 1,
    # 2 networks of 6 environments, and the generalist's 2, against 10 + 2 + 2.
    "method_settings": {"self-play": {"any": {"self_play_games": 10}}},
}


def build_graph(*words, **design):
    return build_task_graph(STUDY | {"generalists": DESIGN | design}, map(parse_assignment, words))


@pytest.fixture
def run_study(lipo, in_process_trials, monkeypatch):
    monkeypatch.setattr("lipo_rllib.figures.style.encode_figure", lambda *_: b"figure")
    save_partners(Path("held-out"), 0, 1)

    def run_study_command(*words, status=0, **design):
        Path("study.yaml").write_text(yaml.safe_dump(STUDY | {"generalists": DESIGN | design}))
        output = lipo("study", "study.yaml", *words, "--out", "out", status=status)
        return output.out + output.err

    return run_study_command


def test_the_bundled_study_has_four_rows_in_every_game_and_four_more_in_two():
    tasks = build_task_graph(read_settings(BUNDLED_STUDY)).tasks
    assert Counter(key.method for key in tasks if key.stage == "generalist") == {
        **dict.fromkeys(["self-play", "fcp", "mep", "lipo"], 6 * 3),
        **dict.fromkeys(["brdiv", "l-brdiv", "comedi", "hsp"], 2 * 3),
    }
    # tests/docs validates the file's budgets and test partners, with `lipo study --check`.
    assert Counter(key.partner_method for key in tasks if key.stage == "test") == {
        "human proxy": (5 * 4 + 4) * 3,
        "hidden rewards": (6 * 4 + 2 * 4) * 3,
        "heuristics": (6 * 4 + 2 * 4) * 3,
    }


def test_a_subset_has_only_its_own_rows_and_best_responses():
    keys = [task.key for task in build_graph("methods=self-play", "games=low").select_tasks(())]
    assert [(key.stage, key.method, key.partner_method) for key in keys] == [
        ("best-response", "bots", ""),
        ("generalist", "self-play", ""),
        ("test", "self-play", "bots"),
    ]
    assert [task.key.stage for task in build_graph("games=high").select_tasks(())] == ["generalist", "test"]
    with pytest.raises(InputError, match="only_in leaves none"):
        build_graph("games=high", "methods=mep")


@pytest.mark.parametrize(
    ("word", "expected_stages"),
    [
        ("revisions={best-response: 1}", {"best-response": 1, "test": 2}),
        ("revisions={self-play: 1}", {"generalist": 2, "test": 2}),
        ("revisions={generalist: 1}", {"generalist": 1, "evaluation": 1, "test": 1}),
        ("episodes=7", {"evaluation": 1, "test": 3}),
    ],
)
def test_a_change_invalidates_only_its_dependents(word, expected_stages):
    old = build_graph().tasks
    new = build_graph(word).tasks
    assert Counter(key.stage for key in old if old[key].digest != new[key].digest) == expected_stages


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"test_partners": {}}, "needs columns, or else test_partners"),
        ({"test_partners": {"low": {"bots": BOTS}}}, "needs an entry for high"),
        ({"test_partners": {"lov": {"bots": BOTS}}}, "Did you mean 'low'"),
        ({"test_partners": {"low": BOTS}}, "test_partners.low is not valid"),
        ({"test_partners": {"low": {"bots": []}}}, "test_partners.low.bots.partners is not valid"),
        ({"test_partners": {"low": {"bots": {"partners": BOTS, "best_response": True}}}}, "'best_responses'"),
        ({"test_partners": {"low": {"own partners": BOTS}}}, "is the name of a column"),
        ({"only_in": {"mep": ["hihg"]}}, "Did you mean 'high'"),
        ({"only_in": {"fcp": ["low"]}}, "unknown method of this study 'fcp'"),
        ({"columns": ["mep"]}, "only_in cannot limit mep"),
        ({"columns": ["self-play"]}, "is one agent"),
    ],
)
def test_an_invalid_design_is_rejected(design, message):
    with pytest.raises(InputError, match=message):
        build_graph(**design)


def test_later_stages_are_validated_before_anything_is_trained(run_study):
    assert "96 for self-play; 120 for mep" in run_study("cross_play_games=4", status=2)
    assert "generalist in low: partner_noop=0.5 needs noop_action" in run_study("partner_noop=0.5", status=2)
    for partner_set, message in [
        ("overcooked/lipo", "overcooked/lipo cannot play here"),
        ({"partners": BOTS, "best_responses": "held-out"}, "there are 2 best responses for 3 partners"),
    ]:
        test_partners = {"low": {"bots": BOTS}, "high": {"bots": partner_set}}
        assert f"test_partners.high.bots: {message}" in run_study(test_partners=test_partners, status=2)
    assert not Path("out").exists()


def test_a_study_scores_each_row_and_reruns_what_used_changed_partners(run_study):
    output = run_study()
    assert "Running 9 of 9 tasks" in output and "mean over layouts" in output
    assert "36 for each of a population's networks, and 12 for a generalist, and 84 for self-play" in output
    rows = read_rows(GeneralistRow, Path("out/study.csv"))
    tests = {(row.game, row.method): row for row in rows if row.stage == "test"}
    responses = "out/best-responses/low,bots,size=1,seed=0"
    assert len(Population.load(responses)) == 3
    for game, method, best_responses in [("low", "mep", responses), ("high", "self-play", ())]:
        agent = Population.load(f"out/generalists/{game},{method},size=2,seed=3")
        assert agent.provenance.method == ("generalist" if method == "mep" else "multi-sp")
        evaluation = evaluate(
            agent, BOTS, best_responses=best_responses, env=agent.source, episodes=20, seed=3
        )
        [scores] = evaluation["scores"]
        row = tests[game, method]
        assert row.mean_return == pytest.approx(scores["return"]["value"], rel=1e-5) and row.members == 3
        assert row.br_prox == (
            pytest.approx(scores["br_prox"]["value"], rel=1e-5) if best_responses else None
        )
    assert tests["high", "self-play"].mean_return == pytest.approx(
        10 * tests["high", "self-play"].success, rel=1e-5
    )
    assert {"/populations/", "/generalists/", "/best-responses/"} < set(
        Path("out/.gitignore").read_text().split()
    )
    assert "0 of 9 tasks are left" in run_study("--check")

    shutil.rmtree("held-out")
    save_partners(Path("held-out"), 3)
    assert "Running 4 of 9 tasks" in run_study(weights_in_git=True)
    assert len(Population.load(responses)) == 2
    assert "/populations/" not in Path("out/.gitignore").read_text()


def test_the_mean_over_layouts_is_taken_for_each_seed_that_has_them_all():
    returns = {
        **{("fcp", 0, "a"): 100, ("fcp", 0, "b"): 20, ("fcp", 1, "a"): 140, ("fcp", 1, "b"): 60},
        **{("fcp", 2, "a"): 0, ("mep", 0, "b"): 50, ("fcp", 0, "other"): 0.4},
    }
    rows = []
    for (method, seed, game), value in returns.items():
        cells = {"game": game, "size": 2, "method": method, "seed": seed, "members": 1, "digest": "d"}
        test_cells = {"partner_method": "bots", "mean_return": value, "br_prox": 0.5 if game == "a" else None}
        rows += [
            GeneralistRow(stage="population", weights="p", **cells),
            GeneralistRow(stage="generalist", weights="g", inputs="p", **cells),
            GeneralistRow(stage="test", inputs="g", **test_cells, **cells),
        ]
    games = {
        "a": {"env": "kitchen", "sizes": [2]},
        "b": {"env": "kitchen", "sizes": [2]},
        "other": {"sizes": [2]},
    }
    config = {"methods": ["mep", "fcp"], "games": games}
    design = parse_design({"generalists": {"test_partners": {game: {"bots": BOTS} for game in games}}})
    kitchen, proximity, other = compute_layout_scores(rows, design, parse_study_config(config))
    assert kitchen.build_table().lines == [
        ["trained with", "a", "b", "mean over layouts"],
        ["mep", "-", "50 n=1", "-"],
        ["fcp", "80 ± 72", "40 ± 28 n=2", "80 ± 28 n=2"],
    ]
    assert kitchen.comparison.main_column == "mean over layouts"
    assert proximity.comparison.values == {"fcp": {"a": [0.5] * 3, "b": [], "mean over layouts": []}}
    assert (other.comparison.title, other.comparison.values) == (
        "other, size 2, return with bots",
        {"fcp": {"other": [0.4]}},
    )


def test_self_play_is_scored_with_the_columns_in_each_layout():
    rows = []
    for game, returns in {"a": (10, 30), "b": (50, 70)}.items():
        cells = {"game": game, "size": 2, "members": 1, "digest": "d"}
        rows.append(GeneralistRow(stage="generalist", method="self-play", seed=0, weights="g", **cells))
        for seed, value in enumerate(returns, 1):
            scores = {"partner_method": "fcp", "partner_seed": seed, "mean_return": value, "left_out": 0}
            rows += [
                GeneralistRow(stage="population", method="fcp", seed=seed, weights="p", **cells),
                GeneralistRow(
                    stage="evaluation", method="self-play", seed=0, inputs="g p", **scores, **cells
                ),
            ]
    games = {"a": {"sizes": [2]}, "b": {"sizes": [2]}}
    config = {"methods": ["self-play"], "generalists": {"columns": ["fcp"]}, "env": "kitchen", "games": games}
    first, _, layouts = summarise_generalists(rows, config).tables
    assert first.lines[1] == ["self-play", "20.0 n=1", "20.0 n=1", "-", "-"]
    assert layouts.lines[1] == ["self-play", "20.0", "60.0", "40.0"]
