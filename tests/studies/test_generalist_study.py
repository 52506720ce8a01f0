"""The study of generalists: its tasks, its arithmetic, and the command."""

import json
import shutil
import subprocess
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import pytest

from lipo_envs import InputError
from lipo_rllib import Population
from lipo_rllib.config.yaml_io import parse_assignment, read_settings
from lipo_rllib.experiments.task_executor import TaskExecutor
from lipo_rllib.studies.generalists.design import Design
from lipo_rllib.studies.generalists.plots import plot_generalist_scores
from lipo_rllib.studies.generalists.result_schema import GeneralistRow
from lipo_rllib.studies.generalists.result_tables import compute_scores
from lipo_rllib.studies.generalists.tasks import build_task_graph, count_models
from lipo_rllib.studies.result_rows import read_rows

BUNDLED_STUDY = Path(__file__).parents[2] / "tune_configs/generalists.yaml"
DESIGN = Design(columns=["a", "b"], extra_columns=["c"], second_mean_without=["b"])
STUDY_FILE = """
methods: [multi-sp-mi]
generalists: {columns: [multi-sp-mi], extra_columns: [multi-sp]}
games: {own: {env: "games:matching", sizes: [1]}}
seeds: [3, 5]
episodes: 10
max_concurrent_trials: 1
iterations: 2
hidden_sizes: [8]
self_play_games: 8
cross_play_games: 2
probe_games: 2
rollout_fragment_length: 2
num_epochs: 1
num_minibatches: 1
method_settings:
  multi-sp-mi: {any: {num_latents: 2, self_play_games: 2}}
"""


def build_graph(*words, **changes):
    return build_task_graph(read_settings(BUNDLED_STUDY) | changes, map(parse_assignment, words))


def test_the_bundled_study_evaluates_only_with_other_seeds():
    tasks = build_graph().select_tasks(())
    assert Counter(task.key.stage for task in tasks) == {
        "population": 7 * 3,
        "generalist": 6 * 3,
        "evaluation": 6 * 3 * (7 * 2 + 1),
    }
    same_seed_keys = [task.key for task in tasks if task.key.partner_seed == task.key.seed]
    assert len(same_seed_keys) == 18 and all(key.partner_method == key.method for key in same_seed_keys)
    sizes = {task.key.method: task.settings.population_size for task in tasks[:7]}
    assert sizes == dict.fromkeys(sizes, 8) | {"multi-sp-mi": 32, "multi-maven": 32, "specialists": 6}
    for task in tasks[:7]:
        settings = task.settings
        envs_per_member = settings.self_play_games + settings.cross_play_games + settings.probe_games
        assert envs_per_member * settings.population_size // count_models(task) == 80
        assert (settings.rollout_fragment_length, settings.iterations) == (32, tasks[0].settings.iterations)


def test_a_subset_is_evaluated_with_what_earlier_subsets_trained():
    first = [task.key for task in build_graph("methods=[lipo]", "seeds=[3]").select_tasks(())]
    second = [task.key for task in build_graph("methods=[specialists]", "seeds=[4]").select_tasks(first)]
    assert [key.stage for key in first] == ["population", "generalist", "evaluation"]
    assert [key[3:] for key in second] == [("specialists", 4, "", None), ("lipo", 3, "specialists", 4)]


@pytest.mark.parametrize(
    ("word", "populations", "generalists", "evaluations"),
    [
        ("revisions={trajedi: 1}", 3, 3, 3 * 15 + 15 * 2),  # its row, and its column in the other rows
        ("revisions={specialists: 1}", 3, 0, 18 * 2),
        ("revisions={generalist: 1}", 0, 18, 270),
        ("episodes=7", 0, 0, 270),
        ("num_env_runners=1", 0, 0, 0),
    ],
)
def test_a_change_invalidates_only_what_depends_on_it(word, populations, generalists, evaluations):
    old = build_graph().tasks
    new = build_graph(word).tasks
    stale = Counter(key.stage for key in old if old[key].digest != new[key].digest)
    assert stale == Counter(population=populations, generalist=generalists, evaluation=evaluations)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seeds": 1}, "the file needs 2 seeds"),
        ({"generalists": None}, "should be like {columns"),
        ({"generalists": {"colums": ["lipo"]}}, "Did you mean 'columns'"),
        ({"generalists": {"columns": ["lippo"]}}, "Did you mean 'lipo'"),
        ({"generalists": {"columns": ["lipo"], "second_mean_without": ["mep"]}}, "some of the columns"),
        ({"generalists": {"columns": ["lipo"], "sizes": {"mep": 2}}}, "unknown method of this study 'mep'"),
        ({"lr": {"grid_search": [0.1, 0.2]}}, "searches no settings"),
        ({"methods": ["generalist"]}, "name the methods that make populations"),
    ],
)
def test_a_mistake_in_the_file_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        build_graph(**changes)


def make_fake_rows(evaluations, metric="success"):
    """Return the rows of method `a`'s generalists, from {(seed, partner method, partner seed): metrics}."""

    def make_row(stage, method, seed, **cells):
        return GeneralistRow(
            stage=stage, game="g", size=4, method=method, seed=seed, members=4, digest="d", **cells
        )

    rows = []
    for seed in range(3):
        for method in "abc":
            rows.append(make_row("population", method, seed, weights=f"{method}{seed}"))
        rows.append(make_row("generalist", "a", seed, weights=f"g{seed}", inputs=f"a{seed}"))
    for (seed, method, partner_seed), metrics in evaluations.items():
        cells = {"mean_return": 0, "left_out": 0} | (
            metrics if isinstance(metrics, dict) else {metric: metrics}
        )
        cells |= {"partner_method": method, "partner_seed": partner_seed}
        rows.append(make_row("evaluation", "a", seed, inputs=f"g{seed} {method}{partner_seed}", **cells))
    return rows


EVALUATIONS = {
    **{(0, "a", 1): 1.0, (0, "a", 2): 1.0, (0, "b", 1): 0.2, (0, "b", 2): 0.3, (0, "c", 1): 0.0},
    **{(1, "a", 0): 0.1, (1, "a", 2): 0.3, (1, "b", 0): 0.8, (1, "b", 2): 0.8},
    (0, "a", 0): {"success": 0.7, "competent_success": 0.9, "left_out": 1},
    (1, "a", 1): {"success": 0.1, "left_out": 4},
}


def test_the_harmonic_mean_is_taken_for_each_generalist_first():
    [scores] = compute_scores(make_fake_rows(EVALUATIONS), DESIGN, [])
    # 2 / (1/1 + 1/0.25) = 0.4 and 2 / (1/0.2 + 1/0.8) = 0.32. That of the columns' means would be 0.56.
    assert scores.comparison.values["a"] == {
        "a": pytest.approx([1.0, 0.2]),
        "b": pytest.approx([0.25, 0.8]),
        "harmonic mean": pytest.approx([0.4, 0.32]),
        "harmonic mean without b": pytest.approx([1.0, 0.2]),
        "c": [0.0],
        "own partners": [0.9],
    }
    table = scores.build_table()
    assert table.lines[1][3:] == ["0.36 ± 0.06 n=2", "0.60 ± 0.57 n=2", "0.00 n=1", "0.90 n=1", "5 of 8"]
    assert "Only 9 of these rows' 18 evaluations are done" in table.caption
    plotted_means = plot_generalist_scores([scores]).axes[0].images[0].get_array()[0].tolist()
    assert plotted_means == pytest.approx([0.6, 0.525, 0.36, 0.6, 0, 0.9])


def test_evaluations_of_replaced_weights_are_not_shown():
    rows = [
        row.model_copy(update={"weights": "new"}) if row.weights == "a1" else row
        for row in make_fake_rows(EVALUATIONS)
    ]
    [scores] = compute_scores(rows, DESIGN, [])
    assert (scores.comparison.values["a"]["a"], scores.left_out_counts["a"]) == ([1.0], (1, 4))


def test_an_env_without_outcomes_is_scored_by_plain_means_of_returns():
    evaluations = {(0, "a", 1): -30, (0, "b", 1): 10, (0, "a", 0): {"competent_return": 12}}
    [scores] = compute_scores(make_fake_rows(evaluations, "mean_return"), DESIGN, [])
    values = scores.comparison.values["a"]
    assert (scores.comparison.metric, values["mean"], values["own partners"]) == ("return", [-10], [12])


@pytest.fixture
def run_study(lipo):
    Path("table.yaml").write_text(STUDY_FILE)

    def run(*words, status=0):
        output = lipo("study", "table.yaml", *words, status=status)
        return output.out + output.err

    return run


def test_budgets_are_compared_for_each_network(run_study):
    assert "48 for multi-sp; 96 for multi-sp-mi" in run_study("num_latents=4", status=2)
    assert "Drop --csv" in run_study("--csv", "all.csv", status=2)
    assert [path.name for path in Path().iterdir()] == ["table.yaml"]


def test_the_dependents_of_a_failed_task_are_skipped(run_study, monkeypatch):
    batches = []

    def fail_all(executor, tasks, options):
        batches.append({task.key.stage for task in tasks})
        return {task.name: "it failed" for task in tasks}

    monkeypatch.setattr(TaskExecutor, "_train_on_tune", fail_all)
    monkeypatch.setattr("lipo_rllib.experiments.task_executor.manage_ray_runtime", nullcontext)
    assert "4 of 12 tasks failed" in run_study("--out", "out", status=1)
    assert batches == [{"population"}]


def test_the_files_that_git_tracks_are_enough_to_continue(local_ray, run_study, lipo, tmp_path):
    first = tmp_path / "first"
    second = tmp_path / "second"
    output = run_study("--out", first)
    assert "Running 12 of 12 tasks" in output and "48 for each of a population's networks" in output
    rows = read_rows(GeneralistRow, first / "study.csv")
    [row] = [row for row in rows if row.key[4:] == (3, "multi-sp", 5)]
    generalist = "generalists/own,multi-sp-mi,size=1,seed=3"
    partners = "populations/own,multi-sp,size=1,seed=5"
    options = ("--env=games:matching", "--episodes=10", "--seed=3", "--json")
    evaluation = json.loads(lipo("evaluate", first / generalist, "--with", first / partners, *options).out)
    assert row.success == pytest.approx(evaluation["success"][0][0]) and row.success > 0
    assert Population.load(first / partners).snapshots == ()
    assert "harmonic mean" in (first / "report.html").read_text()

    subprocess.run(["git", "init", "--quiet", first], check=True)
    command = ["git", "-C", first, "ls-files", "-o", "--exclude-standard"]
    tracked_names = subprocess.check_output(command, text=True).split()
    # Two files for each population. The CSV, the config, two figures, three summaries and two hidden files.
    assert len(tracked_names) == 6 * 2 + 9
    for name in tracked_names:
        (second / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(first / name, second / name)
    shutil.rmtree(first)
    assert "0 of 12 tasks are left" in run_study("--out", second, "--check")
    assert "4 of 12 tasks are left" in run_study("--out", second, "revisions={multi-sp: 1}", "--check")

    shutil.rmtree(second / generalist)
    lines = (second / "study.csv").read_bytes().splitlines(keepends=True)
    (second / "study.csv").write_bytes(b"".join(lines[:-1]))
    assert "Running 5 of 12 tasks" in run_study("--out", second, "keep_runs=false")
    rows += read_rows(GeneralistRow, second / "study.csv")
    records = [row.model_dump(exclude={"seconds"}) for row in rows]
    assert records[:12] == records[12:] and not list(second.glob("runs/*/*"))
    assert lipo("report", second).out.startswith("own, size 1 (success, harmonic mean): multi-sp-mi 0.")
