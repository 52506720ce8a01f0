"""`lipo report` on runs, populations and generalists."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
from handmade import make_fixed_population
from PIL import Image
from run_directories import write_run

from lipo_rllib import report
from lipo_rllib.evaluation import budget
from lipo_rllib.populations.policy_pool import PolicyPool
from lipo_rllib.populations.population import Provenance


def get_section(loaded_report, title):
    return next(section for section in loaded_report.sections if section.title == title)


def get_column(section, heading):
    return [row[section.table[0].index(heading)] for row in section.table[1:]]


def make_generalist(partners, action=3):
    pool = PolicyPool(partners)
    provenance = Provenance(
        method="generalist",
        partner_names=tuple(pool.names),
        partner_fingerprints=pool.compute_member_fingerprints(),
    )
    return replace(make_fixed_population("cmg-toy", [action]), provenance=provenance)


def test_run_gets_its_page_and_figures_without_ray(tmp_path):
    run = write_run(tmp_path / "run", make_fixed_population("cmg-toy", [3, 1, 4]))
    script = "import sys; from lipo_rllib.cli.main import main; sys.exit(main() + ('ray' in sys.modules))"
    output = subprocess.check_output([sys.executable, "-c", script, "report", run, "--figures"], text=True)
    assert output.startswith("3 members found 2 of the 3 solutions.\n")
    names = ("behaviour", "blocks", "cross-play", "learning-curves")
    expected_files = [f"{name}.{suffix}" for name in names for suffix in ("pdf", "png")]
    assert sorted(path.name for path in (run / "figures").iterdir()) == expected_files
    assert {Image.open(run / f"figures/{name}.png").width for name in names} <= {
        989,
        990,
    }  # 3.3 in at 300 dpi

    loaded = report.load(run)
    page = loaded.render_html()
    assert (run / "report.html").read_text() == page
    assert str(tmp_path) not in page
    expected_row = ["2", "3.00 ± 0.00", "0", "0", "3.00", "2 (100%)", "same convention as member 0"]
    assert get_section(loaded, "Members").table[3] == expected_row
    self_play, with_rival = get_section(loaded, "Episodes").animations[1]
    assert (self_play.title, self_play.caption) == (
        "Member 1 with itself",
        "return 2.00 · outcome 1 · 1 step",
    )
    assert with_rival.title == "Member 1 with its rival, 0"
    assert with_rival.caption == "return 0.00 · 1 step · member 1 is blue"


def test_large_population_stays_within_the_budget_and_animates_each_convention(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "MIN_EPISODES", 40)
    monkeypatch.setattr(budget, "MIN_BUILT_IN_STEPS", 1000)  # 40 episodes for 10 × 10 pairs are 4 budgets
    make_fixed_population("cmg-toy", [3] * 8 + [1, 0] + [3] * 54).save(tmp_path / "many")
    loaded = report.load(tmp_path / "many", animations=3)
    assert loaded.facts[-1] == "evaluated on 40 episodes a pair"
    assert loaded.verdict.findings[0].startswith("Only the first 10 of the 64 members were evaluated")
    animated = [group[0].title.split()[1] for group in get_section(loaded, "Episodes").animations]
    assert animated == ["0", "8", "9"]


def test_duplicates_are_those_of_lipo_evaluate(lipo, tmp_path):
    # 0 and 2 share outcome 2. 1 and 3 are unsteady, and work with several others.
    run = write_run(
        tmp_path / "run",
        make_fixed_population("cmg-toy", [3, {3: 0.8, 1: 0.2}, 4, {1: 0.8, 3: 0.2}, 1]),
        epsilon=0.6,
    )
    result = json.loads(lipo("evaluate", run, "--episodes", 30, "--json").out)
    statuses = get_column(get_section(report.load(run, episodes=30, animations=0), "Members"), "status")
    assert [None if status == "competent" else int(status[-1]) for status in statuses] == result["duplicates"]
    assert result["duplicates"][2] == 0


def test_environment_without_outcomes_gets_its_behavioural_differences(tmp_path):
    # In cramped_room, member 0 stays in both seats, and member 1's seat 0 interacts with nothing.
    make_fixed_population("overcooked-ai", [4, (5, 4)], horizon=3).save(tmp_path / "kitchen")
    loaded = report.load(tmp_path / "kitchen", episodes=10, animations=1)
    assert loaded.verdict.findings[-1] == (
        "In behaviour, members 0 and 1 differ most, for example in seat 0's action = 4 "
        "(100% of steps against 0%)."
    )
    assert list(loaded.figures) == ["cross-play", "occupancy", "behaviour"]


def test_env_file_sets_the_numbers_and_is_what_the_page_shows(lipo, tmp_path):
    write_run(tmp_path / "run", make_fixed_population("cmg-toy", [3]))
    (tmp_path / "env.yaml").write_text("env: cmg-toy\nenv_config: {payoffs: [1, 2, 30]}\nepsilon: 0.45\n")
    output = lipo("report", "run", "--env", "env.yaml", "--animations", 0).out
    assert output.startswith("One member, which earns 30.0 with itself.")
    header, _, settings = (tmp_path / "run/report.html").read_text().partition("<h2>Evaluation settings")
    evaluation_settings, _, training_settings = settings.partition("<h2>Training settings")
    assert "not in the environment configuration of training" in header
    assert "[1, 2, 30]" in evaluation_settings
    assert "<dd>0.45</dd>" in evaluation_settings
    assert "[1, 2, 30]" not in training_settings


def test_selection_gets_its_own_page(lipo, tmp_path):
    write_run(tmp_path / "run", make_fixed_population("cmg-toy", [3, 1, 4]))
    output = lipo("report", "run[0:2]", "--animations", 0).out
    assert output.startswith("2 members found 2 of the 3 solutions.")
    assert "<h1>run[0:2]</h1>" in (tmp_path / "reports/run-0-2/report.html").read_text()
    assert not (tmp_path / "run/report.html").exists()


def test_generalist_is_shown_with_its_partners_without_a_run_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_fixed_population("cmg-toy", [4, 1]).save("partners")
    make_generalist("partners").save(tmp_path / "ego")
    loaded = report.load(tmp_path / "ego", episodes=4, animations=2)
    assert (
        loaded.verdict.headline
        == "A generalist, which earns 1.50 (95% interval 0.00 to 3.00) with 2 training partners."
    )
    assert get_column(get_section(loaded, "Partners"), "return, ego in seat 1") == ["3.00", "0.00"]
    worst, best = get_section(loaded, "Episodes").animations
    assert worst[0].caption == "return 0.00 · 1 step · the ego agent is blue"
    assert best[1].caption == "return 3.00 · outcome 2 · 1 step · the ego agent is orange"
    assert list(loaded.figures) == ["partners"]


def test_generalist_is_not_evaluated_with_changed_or_importable_partners(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_fixed_population("cmg-toy", [4, 1]).save("partners")
    generalist = make_generalist("partners")
    changes = {"retrained": {"partner_fingerprints": ("a", "b")}, "module": {"partner_names": ("this:s",)}}
    for name, change in changes.items():
        replace(generalist, provenance=generalist.provenance.model_copy(update=change)).save(tmp_path / name)
        verdict = report.load(tmp_path / name).verdict
        assert verdict.headline.startswith("A generalist")
        assert verdict.findings[0].startswith("It was not evaluated")
    assert "this" not in sys.modules
    loaded = report.load(tmp_path / "module", partners=["partners[0]"], episodes=4, animations=0)
    assert loaded.verdict.headline.startswith("A generalist, which earns 3.00")


def test_pretrained_generalist_is_shown_with_pretrained_partners():
    loaded = report.load("overcooked/generalist", episodes=1, animations=0)
    assert loaded.verdict.headline.startswith("A generalist, which earns")
    assert "pretrained partners" in loaded.verdict.headline
    assert get_column(get_section(loaded, "Partners"), "partner")[0] == "overcooked/lipo[0]"


def test_released_runs_are_reported_over_their_own_pages(lipo, released_outputs, monkeypatch):
    monkeypatch.chdir(released_outputs)
    options = ("--episodes", 2, "--animations", 0)
    assert lipo("report", "generalist", *options).out.startswith("A generalist, which earns")
    assert "Evaluation settings" in (released_outputs / "generalist/report.html").read_text()


def test_only_an_environment_that_this_account_has_used_is_imported(lipo, tmp_path, monkeypatch):
    run = write_run(tmp_path / "run", make_fixed_population("games:memory", [0]))
    loaded = report.load(run)  # one member, no outcomes and no renderer
    assert list(loaded.figures) == ["learning-curves"]
    assert get_section(loaded, "Members").table[0] == ["member", "self-play return", "status"]
    assert "draws no pictures" in get_section(loaded, "Episodes").text

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another-account"))
    for location in (run, run / "population"):
        assert "--env" in lipo("report", location, status=2).err
    lipo("report", run / "population", "--env", "games:memory")
    assert (run / "population/report.html").exists()


def test_failing_renderer_loses_only_the_animations_and_no_secret_is_shown(tmp_path):
    population = make_fixed_population("run_directories:UnsafeNamesEnv", [0, 1], picture="broken")
    loaded = report.load(write_run(tmp_path / "run", population))
    assert "no display" in get_section(loaded, "Episodes").text
    assert loaded.verdict.headline == "2 members found all 2 solutions."

    population = make_fixed_population(
        "run_directories:UnsafeNamesEnv", [0], picture="broken", api_key="SECRET123"
    )
    page = report.load(write_run(tmp_path / "api_key=SECRET123", population)).render_html()
    assert "SECRET123" not in page
    assert "&lt;redacted&gt;" in page


def test_files_that_lipo_did_not_write_are_not_replaced(lipo, tmp_path):
    run = write_run(tmp_path / "run", make_fixed_population("cmg-toy", [3]))
    (run / "figures").mkdir()
    for name in ("figures/learning-curves.pdf", "report.html"):
        (run / name).write_text("the user's")
        assert name in lipo("report", run, "--figures", "--animations", 0, status=2).err
        assert (run / name).read_text() == "the user's"
    assert [path.name for path in (run / "figures").iterdir()] == ["learning-curves.pdf"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("nowhere", "does not exist"),
        (".", "not a run or population"),
        ("run --episodes 0", "episodes must be from 1"),
        ("run --animations -1", "animations must be 0 or more"),
        ("run --env pmr-line", "observation space"),
        ("run --beside run", "rendezvous"),
        ("run --with nowhere", "nowhere"),
    ],
)
def test_invalid_arguments_exit_with_status_2(lipo, tmp_path, arguments, cause):
    run = write_run(tmp_path / "run", make_fixed_population("cmg-toy", [0]))
    assert cause in lipo("report", *arguments.split(), status=2).err
    assert not (run / "report.html").exists()
