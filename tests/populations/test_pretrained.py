"""The pretrained populations in the package."""

import json
import re
from configparser import ConfigParser
from pathlib import Path

import pytest
from harness import ROOT

from lipo_envs import InputError
from lipo_envs.games.overcooked_ai_layouts import CLASSIC_LAYOUTS
from lipo_rllib import Population, evaluate
from lipo_rllib.cli.main import main
from lipo_rllib.config.settings import resolve_settings
from lipo_rllib.config.yaml_io import read_settings
from lipo_rllib.populations import pretrained, resolver

NAME = "overcooked/lipo"
PROXY_NAME = "overcooked-ai/cramped_room/human-proxy"
CLONE_FILES = ("NOTICE.txt", "clone.yaml")


def list_files(name):
    return [path for path in (pretrained.ROOT / name).iterdir() if path.is_file()]


@pytest.fixture(autouse=True)
def use_empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_pretrained_population_loads_by_name_and_succeeds_in_self_play(capsys):
    assert main(["evaluate", NAME, "--episodes=4", "--json"]) == 0
    success = json.loads(capsys.readouterr().out)["success"]
    assert len(success) == 8 and sum(success[n][n] for n in range(8)) / 8 > 0.8


@pytest.mark.parametrize("name", pretrained.list_names())
def test_each_has_no_snapshots_and_names_its_environment_and_method(name):
    population = Population.load(name)
    assert (population.source.name, population.snapshots, population.trusted) == (
        name.split("/")[0],
        (),
        True,
    )
    paths = [path for path in list_files(name) if path.name not in CLONE_FILES]
    assert sorted(path.suffix for path in paths) == [".json", ".safetensors"]
    assert population.provenance.method is not None
    assert list(resolver.load_populations(name)) == [name]


def test_a_report_of_one_is_written_outside_the_package(capsys):
    assert main(["report", "overcooked/generalist", "--episodes=2", "--animations=0"]) == 0
    page = "reports/overcooked/generalist/report.html"
    assert page in capsys.readouterr().out and "1 member" in Path(page).read_text()
    assert not list(pretrained.ROOT.rglob("*.html"))


def test_a_local_directory_of_that_name_takes_precedence():
    Population.load(NAME)[:3].save(Path(NAME))
    assert len(Population.load(NAME)) == len(resolver.load_populations(NAME)[NAME]) == 3


@pytest.mark.parametrize(
    ("name", "known_names"),
    [
        ("overcooked/lippo", f"Those in overcooked/ are: .*{NAME}"),
        ("overcoked/lipo", f"Those in overcooked/ are: .*{NAME}"),
        ("overcooked-ai/human-proxy", f"Those in overcooked-ai/ are: .*{PROXY_NAME}"),
        ("overcooked-ai/cramped_room", f"Those in overcooked-ai/cramped_room/ are: .*{PROXY_NAME}"),
        ("overcooked_ai/cramped-room/human", f"Those in overcooked-ai/cramped_room/ are: .*{PROXY_NAME}"),
        ("pmr-line/lipo", f"Those are: .*{PROXY_NAME}.*{NAME}"),
    ],
)
def test_an_unknown_name_is_rejected_with_the_closest_known_names(name, known_names, capsys):
    message = f"{name} does not exist, and is no pretrained population. {known_names}"
    with pytest.raises(InputError, match=message):
        Population.load(name)
    for arguments in (
        ["evaluate", name],
        ["evaluate", NAME, "--with", name],
        ["report", name],
        ["generalist", name],
        ["play", name, "--port=0"],
    ):
        assert main(arguments) == 2
        assert re.search(message, capsys.readouterr().err)


def test_a_name_with_a_layout_takes_any_letter_case_a_selection_and_a_merge():
    assert list(resolver.load_populations(PROXY_NAME.upper())) == [PROXY_NAME]
    assert len(Population.load(f"{PROXY_NAME}[0]+{PROXY_NAME}")) == 2


@pytest.mark.parametrize("layout", CLASSIC_LAYOUTS)
def test_a_human_proxy_is_a_credited_test_split_clone_that_cooks_in_the_presets_environment(layout):
    name = f"overcooked-ai/{layout}/human-proxy"
    settings = resolve_settings({"env": "overcooked-ai", "env_config": {"layout": layout}})
    assert Population.load(name).source == settings.create_env_source()
    assert read_settings(pretrained.ROOT / name / "clone.yaml")["split"] == "test"
    assert re.search("Carroll.*MIT License", (pretrained.ROOT / name / "NOTICE.txt").read_text(), re.DOTALL)
    result = evaluate(name, episodes=32)
    assert result["chance_return"] < 10 and result["self_play_returns"][0] > 25


@pytest.mark.parametrize("prefix", ["foraging", *(f"overcooked-ai/{layout}" for layout in CLASSIC_LAYOUTS)])
def test_the_generalist_is_scored_with_the_held_out_partners_and_their_best_responses(prefix):
    result = evaluate(
        f"{prefix}/generalist",
        [f"{prefix}/held-out"],
        best_responses=f"{prefix}/held-out/responses",
        episodes=4,
    )
    assert len(result["partners"]) == 8
    assert result["scores"][0]["return"]["value"] > 5 * result["chance_return"]
    assert 0.2 < result["scores"][0]["br_prox"]["value"] <= 1
    partner_fingerprints = Population.load(f"{prefix}/generalist").provenance.partner_fingerprints
    assert partner_fingerprints == tuple(x.compute_fingerprint() for x in Population.load(f"{prefix}/lipo"))


def test_the_package_data_covers_every_file():
    parser = ConfigParser()
    parser.read(ROOT / "setup.cfg")
    patterns = parser["options.package_data"]["lipo_rllib.populations.pretrained"].split(", ")
    packaged_paths = {path for pattern in patterns for path in pretrained.ROOT.glob(pattern)}
    assert packaged_paths == {path for name in pretrained.list_names() for path in list_files(name)}
    assert sum(path.stat().st_size for path in packaged_paths) < 25_000_000
