"""The rules of a participant's session, and the saved episodes."""

import json
from dataclasses import replace

import numpy as np
import pandas
import pytest
from handmade import make_fixed_population, make_random_population
from numpy.testing import assert_array_equal
from play_server import get_instructions, make_config, make_line_population

import lipo_envs
from lipo_envs import InputError
from lipo_envs.source import EnvSource
from lipo_rllib import Population
from lipo_rllib.play.episodes import EpisodeWriter, read_episodes, replay
from lipo_rllib.play.instructions import create_instructions
from lipo_rllib.play.participant_session import ParticipantSession
from lipo_rllib.play.partner_selection import select_partners
from lipo_rllib.populations.population import Agent

STOCHASTIC_WRAPPERS = [
    {"frame_stack_v1": {"stack_size": 2}},
    {"sticky_actions_v0": {"repeat_action_probability": 0.5}},
]


def finish_episode(session):
    while not session.get_view()["is_over"]:
        session.handle_request({"key": "wait"})


def make_short_population(size=3):
    """Members whose episodes last two steps."""
    return make_fixed_population("foraging", list(range(size)), horizon=2)


@pytest.mark.parametrize("wrappers", [[], STOCHASTIC_WRAPPERS])
def test_saved_episode_replays_exactly_and_recurrent_partner_receives_each_reward(
    tmp_path, monkeypatch, wrappers
):
    partner_inputs = []
    act = Agent.act

    def record_inputs(self, observation, reward=0.0, info=None):
        partner_inputs.append((observation.copy(), reward))
        return act(self, observation, reward, info)

    monkeypatch.setattr(Agent, "act", record_inputs)
    population = make_random_population(EnvSource("pmr-circle", {}, wrappers), 1, memory_size=4)
    config = make_config(population, seat=1, episodes=1, writer=EpisodeWriter(tmp_path))
    session = ParticipantSession(config, "P1")
    for key in ["left", "up", "up", "right", "down"] * 10:
        session.handle_request({"key": key})
    assert session.episode.render_frame(high_dpi=True).shape == (1344, 1344, 3)

    [record] = read_episodes(tmp_path)
    steps = [(observations["player_0"].copy(), reward) for _, observations, reward in replay(record)]
    assert record["finished"]
    assert [reward for _, reward in steps[1:]] == record["rewards"]
    assert [reward for _, reward in partner_inputs] == [0.0, *record["rewards"][:49]]
    assert_array_equal([inputs[0] for inputs in partner_inputs], [step[0] for step in steps[:50]])
    agent = population[0].agent(0, record["seed"])
    assert agent.latent == record["latent"]
    assert [act(agent, *step) for step in steps[:50]] == [action for action, _ in record["actions"]]
    with pytest.raises(InputError, match="played in pmr-circle-v9"):
        next(replay(record | {"env_version": "pmr-circle-v9"}))


def test_released_episodes_open_replay_and_continue(released_outputs):
    [record] = read_episodes(released_outputs / "episodes")
    assert (record["participant"], record["steps"]) == ("007", 50)
    assert [reward for _, _, reward in replay(record)][1:] == pytest.approx(record["rewards"], abs=1e-12)
    assert pandas.DataFrame([record])["participant"].tolist() == ["007"]

    writer = EpisodeWriter(released_outputs / "episodes")
    config = make_config(Population.load(released_outputs / "run"), episodes=2, writer=writer)
    view = ParticipantSession(config, "007").get_view()
    assert (view["episode"]["number"], view["episode_count"]) == (2, 2)
    assert [(row["partner"], row["score"]) for row in view["history"]] == [("member 0", record["score"])]


@pytest.mark.parametrize(
    ("key", "direction"), [("left", (-1, 0)), ("right", (1, 0)), ("up", (0, 1)), ("down", (0, -1))]
)
def test_arrow_moves_in_its_direction(key, direction):
    rendezvous = lipo_envs.make("pmr-line")
    rendezvous.reset()
    observations, *_ = rendezvous.step({"player_0": get_instructions("pmr-line").actions[key], "player_1": 0})
    assert tuple(observations["player_0"][:2] * 2) == direction

    right, up = direction
    kitchen = lipo_envs.make("overcooked-ai", layout={"grid": "XXPXX\nO  2X\nX 1 S\nX   X\nXXDXX"})
    kitchen.reset()
    actions = get_instructions("overcooked-ai").actions
    kitchen.step({"player_0": actions[key], "player_1": actions["wait"]})
    cooks = kitchen.batch.get_kitchen_state(0)["cooks"]
    assert [cook[:2] for cook in cooks] == [[2 + right, 2 - up], [3, 1]]

    foraging = lipo_envs.make("foraging")
    foraging.reset(options={"start": {"players": [[3, 3, 1], [0, 0, 1]], "food": [[5, 5, 2]]}})
    actions = get_instructions("foraging").actions
    foraging.step({"player_0": actions[key], "player_1": actions["wait"]})
    assert foraging.batch.players[0, :, :2].tolist() == [[3 - up, 3 + right], [0, 0]]


def test_kitchen_instructions_follow_the_layout():
    assert "by itself" in get_instructions("overcooked-ai").seat_advice[0][0]
    instructions = create_instructions(EnvSource("overcooked-ai", {"layout": "random0_m", "horizon": 30}))
    orders, tiles = map(list, instructions.legends.values())
    assert (orders[1], orders[3]) == ("2 onion+1 tomato: 20", "2 onion: 10")
    assert "tomatoes" in tiles
    assert "empty hands" in instructions.seat_advice[0][0]
    assert instructions.scoring.endswith("costs 10.")
    assert instructions.horizon == 30


def test_landmark_zero_is_a_success():
    session = ParticipantSession(make_config(make_line_population(), episodes=1), "P1")
    session.episode.is_finished = True
    session.episode.outcome = 0
    assert session.get_view()["episode"]["result"] == "Met at landmark 0"


def test_named_partner_states_its_recipe_outside_a_study():
    population = Population.load("overcooked/lipo")[[2]]
    hint = ParticipantSession(make_config(population), "P1").get_view()["partner_hint"]
    assert hint == "With a copy of itself, this partner delivers carrot."
    for options in ({"blind": True}, {"episodes": 1}):
        assert ParticipantSession(make_config(population, **options), "P1").get_view()["partner_hint"] == ""


def test_blind_study_assigns_each_partner_once_per_round_with_shared_seeds(tmp_path):
    config = make_config(
        make_short_population(), blind=True, episodes=6, seed=3, writer=EpisodeWriter(tmp_path)
    )
    for participant in ("P1", "P2"):
        session = ParticipantSession(config, participant)
        for _ in range(7):
            session.handle_request({"key": "left"})
            session.handle_request({"start": {}})  # ignored, since the episode is in progress
            finish_episode(session)
            assert "member" not in str(session.get_view())
            session.handle_request({"start": {}})
    records = read_episodes(tmp_path)
    assert [(record["episode"], record["steps"]) for record in records] == [(n, 2) for n in range(1, 7)] * 2
    members = [record["member"] for record in records]
    assert [sorted(members[start : start + 3]) for start in (0, 3, 6, 9)] == [[0, 1, 2]] * 4
    assert members[:6] != members[6:]
    seeds = [record["seed"] for record in records]
    assert seeds[:6] == seeds[6:]
    assert len(set(seeds)) == 6


@pytest.mark.parametrize("seed", [None, 0, 1])
def test_study_survives_restarts_at_random_steps(tmp_path, seed):
    population = make_short_population()

    def play_study(directory, restart_probability):
        rng = np.random.default_rng(seed or 0)
        session = None
        for index in range(200):
            if session is None or rng.random() < restart_probability:
                if session:
                    session.save_unfinished_episode()
                writer = EpisodeWriter(directory)
                config = make_config(
                    population, f"path-{index}", blind=True, episodes=6, seed=seed, writer=writer
                )
                session = ParticipantSession(config, "p07" if session else "P07")
            view = session.get_view()
            if view["is_over"] and not view["can_start"]:
                assert view["episode"]["number"] == view["episode_count"]
                return sorted(read_episodes(directory), key=lambda record: record["episode"])
            session.handle_request({"start": {}} if view["is_over"] else {"key": "up"})
        pytest.fail("the study did not end")

    records = play_study(tmp_path / "restarted", 0.3)
    assert [record["episode"] for record in records] == list(range(1, len(records) + 1))
    assert len({record["participant"] for record in records}) == 1
    finished = [(record["member"], record["seed"]) for record in records if record["finished"]]
    assert len(records) > len(finished) == 6
    assert [sorted(member for member, _ in half) for half in (finished[:3], finished[3:])] == [[0, 1, 2]] * 2
    if seed is not None:
        uninterrupted = play_study(tmp_path / "uninterrupted", 0)
        assert finished == [(record["member"], record["seed"]) for record in uninterrupted]


def test_practice_episodes_keep_their_numbers_and_do_not_count_in_a_blind_study(tmp_path):
    population = make_short_population()
    finish_episode(
        ParticipantSession(make_config(population, episodes=1, writer=EpisodeWriter(tmp_path)), "P1")
    )
    config = make_config(population, blind=True, episodes=1, writer=EpisodeWriter(tmp_path))
    view = ParticipantSession(config, "P1").get_view()
    assert (view["episode"]["number"], view["is_over"], view["history"]) == (2, False, [])


def test_hidden_partner_is_named_after_its_episode():
    session = ParticipantSession(make_config(make_short_population()), "P1")
    session.handle_request({"start": {"partner": None}})
    assert session.get_view()["episode"]["partner"] == "hidden"
    finish_episode(session)
    assert session.get_view()["episode"]["partner"] == f"member {session.episode.partner.member}"


@pytest.mark.parametrize(
    "request_body",
    [
        None,
        {"key": "use"},
        {"key": []},
        {"start": {"seat": 1}},
        {"start": {"partner": 0}},
        {"start": {"x": 0}},
    ],
    ids=str,
)
def test_request_that_the_config_does_not_allow_is_rejected(request_body):
    session = ParticipantSession(make_config(make_line_population(), seat=0, blind=True), "P1")
    with pytest.raises(InputError):
        session.handle_request(request_body)


def test_writers_never_share_a_file_or_leave_an_empty_one(tmp_path):
    writers = [EpisodeWriter(tmp_path) for _ in range(3)]
    assert list(tmp_path.iterdir()) == []
    writers[0].append_record({"episode": 1})
    writers[1].append_record({"episode": 2})
    assert sorted(path.read_text() for path in tmp_path.iterdir()) == ['{"episode": 1}\n', '{"episode": 2}\n']


def test_reader_skips_empty_files_and_truncated_lines_and_rejects_later_formats(tmp_path, capsys):
    record = ParticipantSession(make_config(make_line_population()), "P1")._create_record()
    line = json.dumps(record)
    (tmp_path / "episodes-1.jsonl").write_bytes(f"\ufeff{line}\r\n[]\r\n{line[:50]}".encode())
    (tmp_path / "episodes-2.jsonl").touch()
    assert read_episodes(tmp_path) == [record]
    assert capsys.readouterr().err.count("Skipping") == 2
    (tmp_path / "episodes-2.jsonl").write_text(json.dumps(record | {"format_version": 2}))
    with pytest.raises(InputError, match="line 1 has format_version=2"):
        read_episodes(tmp_path)


def test_saved_episode_holds_no_secret(tmp_path):
    config = make_config(
        make_short_population(), "sweep/api_key=SECRET123,seed=0", episodes=1, writer=EpisodeWriter(tmp_path)
    )
    session = ParticipantSession(config, "P1")
    config.partners[0].population.source.options["api_key"] = "SECRET123"
    finish_episode(session)
    assert "SECRET123" not in config.writer.path.read_text()
    assert read_episodes(tmp_path)[0]["env_config"] == {"horizon": 2, "api_key": "<redacted>"}


def test_member_selection_keeps_a_generalist_among_several_runs():
    partners = select_partners(
        {"a": make_line_population(), "generalist": make_fixed_population("pmr-line", [0])}, [2, 0, 2]
    )
    expected = [("a, member 2", 2), ("a, member 0", 0), ("generalist", 0)]
    assert [(partner.name, partner.member) for partner in partners] == expected


def test_unplayable_partners_are_rejected():
    population = make_line_population()
    with pytest.raises(InputError, match=r"a has no member 3\. Its members are 0 to 2"):
        select_partners({"a": population}, [3])
    with pytest.raises(InputError, match="must be of one environment"):
        select_partners({"a": population, "b": make_fixed_population("pmr-circle", [0])})
    with pytest.raises(InputError, match="observation space"):
        select_partners({"a": replace(population, source=EnvSource("overcooked"))})
    with pytest.raises(InputError, match="different rules"):
        select_partners({"a": make_short_population(), "b": make_fixed_population("foraging", [0])})
