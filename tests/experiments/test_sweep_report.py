"""The report of a sweep, finished or still running."""

from fake_results import write_fake_sweep
from handmade import make_fixed_population

from lipo_rllib import report
from lipo_rllib.storage.file_stores import ArrowFileStore

GRID = {"env": "cmg-toy", "lambda_xp": {"grid_search": [1, 0]}, "lambda_mi": {"grid_search": [0, 0.5]}}


def get_section(sweep_report, title):
    return next(section for section in sweep_report.sections if section.title == title)


def create_toy_result(settings):
    """Scores 10 λ_XP + λ_MI + seed. One setting has not run."""
    if (settings.lambda_xp, settings.lambda_mi) == (0, 0.5):
        return None
    score = 10 * settings.lambda_xp + settings.lambda_mi + settings.seed
    return make_fixed_population("cmg-toy", [3, 1 if settings.seed else 4]), {"score": score, "solutions": 2}


def test_a_sweep_shows_means_standard_deviations_and_its_best_trial(tmp_path):
    sweep = write_fake_sweep(tmp_path / "sweep", GRID | {"seeds": 2}, create_toy_result)
    sweep_report = report.load(sweep, animations=0)
    assert (
        sweep_report.verdict.headline
        == "After 6 of 8 trials, the best setting so far is lambda_xp=1, lambda_mi=0.5."
    )
    assert "Left out: 2 unfinished trials." in sweep_report.verdict.findings
    cells = {text.get_position(): text.get_text() for text in sweep_report.figures["sweep"].axes[0].texts}
    assert cells == {(0, 0): "0.5\n± 0.7", (1, 0): "10.5\n± 0.7", (1, 1): "11.0\n± 0.7"}
    best_section = get_section(sweep_report, "Best trial")
    assert best_section.text.startswith("lambda_mi=0.5,lambda_xp=1,seed=1 ")
    assert best_section.verdict.headline == "2 members found 2 of the 3 solutions."

    unstarted = report.load(write_fake_sweep(tmp_path / "new", GRID, lambda settings: None))
    assert "No trial has finished yet." in unstarted.render_html()


def test_a_setting_ranks_lower_for_a_failed_seed_and_not_for_a_pending_one(tmp_path):
    scores = {(0, 0): 1.98, (0, 1): 2.0, (1, 0): 5.0}

    def create_result(settings):
        score = scores.get((settings.lambda_xp, settings.seed))
        return score and (make_fixed_population("cmg-toy", [3]), {"score": score, "conventions": 1})

    sweep = write_fake_sweep(tmp_path / "sweep", GRID | {"lambda_mi": 0, "seeds": 2}, create_result)
    for path in sweep.glob("*/population/members-*"):
        path.unlink()
    running = report.load(sweep)
    assert running.verdict.headline == "After 3 of 4 trials, the best setting so far is lambda_xp=1."
    assert "The next is lambda_xp=0, which scores 1.99 ± 0.01." in running.verdict.findings
    assert "best.yaml" not in running.render_html()
    assert "could not be evaluated" in get_section(running, "Best trial").text

    (sweep / "trials.csv").write_text('folder,state\n"lambda_xp=1,seed=1",failed\n')
    (sweep / "best.yaml").touch()
    ended = report.load(sweep).verdict
    assert ended.headline == "The best setting is lambda_xp=0."
    assert ended.findings[1:] == [
        "lambda_xp=1 scores more, 5.00, but ranks lower because a seed failed.",
        "Left out: 1 failed trial.",
    ]
    assert "best.yaml" in ended.advice[-1]


def test_a_sweep_over_lambda_mi_compares_the_latents(tmp_path):
    config = {"env": "pmr-line", "lambda_mi": {"grid_search": [0, 0.5]}}
    population = make_fixed_population("pmr-line", [0], num_latents=2)
    sweep = write_fake_sweep(
        tmp_path / "sweep", config, lambda settings: (population, {"score": settings.lambda_mi})
    )
    figure = report.load(sweep, animations=0).figures["latents-compared"]
    assert [axes.get_title() for axes in figure.axes] == ["lambda_mi=0.5", "lambda_mi=0"]


def test_a_sweep_in_a_store_is_read_and_written_there(lipo, tmp_path, monkeypatch):
    def open_as_remote(location):
        store = ArrowFileStore(location)
        store.local_path = None
        return store

    monkeypatch.setattr("lipo_rllib.storage.output_directory.ArrowFileStore", open_as_remote)
    sweep = write_fake_sweep(tmp_path / "sweep", GRID, create_toy_result)
    assert f"{sweep.as_uri()}/report.html" in lipo("report", sweep.as_uri(), "--animations", 0).out
    assert "2 members found 1 of the 3 solutions." in (sweep / "report.html").read_text()
