"""The page, in Chromium."""

import math
from base64 import b64decode
from io import BytesIO
from threading import Event

import numpy as np
import pytest
from browser import open_chromium_page
from handmade import make_fixed_population
from PIL import Image
from play_server import make_config, make_line_population, run_server
from playwright.sync_api import expect

from lipo_envs.games import overcooked
from lipo_envs.games.rendering.canvas import use_downsampling_factor
from lipo_rllib.play import server
from lipo_rllib.play.episodes import EpisodeWriter, read_episodes, replay

KEYS = {"<": "ArrowLeft", ">": "ArrowRight", "v": "ArrowDown", "^": "ArrowUp", "_": "Space", "x": "KeyX"}
TIMEOUT_MS = 60_000
# The page's delays, from play.js and connection.js.
FIRST_REPEAT_MS = 300
PING_INTERVAL_MS = STALL_TIMEOUT_MS = RECONNECT_DELAY_MS = 1000
#: Keeps the page's WebSocket where a test can reach it.
EXPOSE_SOCKET = (
    "window.WebSocket = class extends WebSocket { constructor(url) { window.socket = super(url); } }"
)
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser():
    with open_chromium_page() as page:
        yield page.context.browser


@pytest.fixture
def open_tab(browser, monkeypatch):
    """Opens the page in a new tab. The test fails on a script error, or a request to another host.

    The page's timers advance only in `tab.clock.run_for`, so a slow machine neither repeats nor drops a key.
    """
    monkeypatch.setattr(server, "MAX_REQUEST_AGE_SECONDS", math.inf)  # a paused page sends no pings
    errors = []

    def open_tab(host, query=""):
        def check_request(request):
            if not request.url.startswith(f"http://{host}/"):
                errors.append(request.url)

        tab = context.new_page()
        tab.on("request", check_request)
        tab.goto(f"http://{host}/{query}")
        tab.wait_for_selector("#frame[src]")
        return tab

    with browser.new_context() as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.clock.install(time=0)
        context.clock.pause_at(3600)
        context.add_init_script(EXPOSE_SOCKET)
        context.on("console", lambda message: errors.append(message.text))
        context.on("weberror", lambda error: errors.append(str(error.error)))
        yield open_tab
    # Chromium logs each attempt to reconnect to a stopped server.
    assert [error for error in errors if not error.startswith("WebSocket connection to")] == []


def play_keys(tab, keys):
    """Presses each key, and waits for its step."""
    step_count = int(tab.inner_text("#steps"))
    for key in keys:
        tab.wait_for_selector("#frame:not(.disconnected)")
        tab.keyboard.press(KEYS[key])
        step_count += 1
        tab.wait_for_function(
            "count => document.getElementById('steps').textContent == count", arg=step_count
        )


def make_plate_carrier():
    """Waits at the middle counter opposite the hatch, and carries a filled plate from there to the hatch."""
    population = make_fixed_population("overcooked", [overcooked.WAIT], spare_units=6)
    weights = population.policy.actor.unpack_weights(population.actors)
    action_units = weights["hidden0.weight"][0, 2:]
    hatch_below_column = overcooked.OFFSETS + 5
    plate_in_hand_column = overcooked.IN_HAND + 3
    action_units[overcooked.DOWN, hatch_below_column] = 7
    action_units[overcooked.UP, hatch_below_column] = -7
    action_units[overcooked.LEFT, overcooked.OBSERVATION_SIZE + 1] = 0.1
    action_units[overcooked.RIGHT, plate_in_hand_column] = 0.2
    action_units[overcooked.INTERACT, overcooked.FRONT_TILE + overcooked.DELIVERY] = 0.3
    action_units[overcooked.INTERACT, overcooked.IN_FRONT_CHOPPED : overcooked.OBSERVATION_SIZE] = 0.3
    weights["output.weight"][0] = 0
    weights["output.weight"][0, :, 2:].fill_diagonal_(1000)
    return population


def test_keys_deliver_a_dish_and_the_saved_episode_renders_the_same_frame(open_tab, tmp_path):
    with run_server(make_config(make_plate_carrier(), seed=1, writer=EpisodeWriter(tmp_path))) as host:
        tab = open_tab(host, "?participant=P07")
        expect(tab.locator(".legend").first.locator("figure")).to_have_text(
            ["lettuce", "tomato", "onion", "carrot", "tomato + lettuce", "tomato + carrot"]
        )
        for keys in ("<_", "vv<___", "v>__", "^>_", "xxx"):  # take lettuce, chop, plate, hand over, wait
            play_keys(tab, keys)
        expect(tab.locator("#headline")).to_have_text("Delivered lettuce.")
        # 10 for the dish, 1 each for chopping and plating, 4 new things held, and 18 steps.
        expect(tab.locator("#score")).to_have_text("13.10")
        expect(tab.locator("#history td")).to_have_text(["1", "run", "Delivered lettuce", "18", "13.10"])
        frame = Image.open(BytesIO(b64decode(tab.get_attribute("#frame", "src").partition(",")[2])))
        tab.keyboard.press("ArrowLeft")
        tab.keyboard.press("Enter")
        expect(tab.locator("#number")).to_have_text("2")
        expect(tab.locator("#steps")).to_have_text("0")

    [record] = read_episodes(tmp_path)
    assert (record["participant"], record["outcome"], record["finished"]) == ("P07", "lettuce", True)
    assert [action for action, _ in record["actions"]] == [
        1,
        5,
        3,
        3,
        1,
        5,
        5,
        5,
        3,
        2,
        5,
        5,
        4,
        2,
        5,
        0,
        0,
        0,
    ]
    *_, (env, _, reward) = replay(record)
    assert reward == 9.95
    with use_downsampling_factor(2):
        assert np.abs(np.asarray(frame, int) - env.render()).max() < 50  # JPEG's loss


def test_keys_fill_a_pot_in_overcooked_ai(open_tab, tmp_path):
    population = make_fixed_population("overcooked-ai", [4], horizon=6)
    with run_server(make_config(population, writer=EpisodeWriter(tmp_path))) as host:
        tab = open_tab(host)
        play_keys(tab, "^<_>^_")
        expect(tab.locator("#headline")).to_have_text("Time is up.")
    *_, (env, _, _) = replay(read_episodes(tmp_path)[0])
    assert env.batch.get_kitchen_state(0)["items"] == [[2, 0, "soup:o", -1]]


def test_participant_chooses_partner_and_seat_and_a_stray_key_changes_neither(open_tab, tmp_path):
    with run_server(make_config(make_line_population(), writer=EpisodeWriter(tmp_path))) as host:
        tab = open_tab(host)
        tab.select_option("#partner", label="member 2")
        tab.select_option("#seat", label="orange point")
        expect(tab.locator("#you")).to_have_text("orange point", use_inner_text=True)
        tab.focus("#partner")
        play_keys(tab, "<>v^_")
        for selector, key in (("#partner", "m"), ("#seat", "Home"), ("#clock", "4"), ("#clock", "PageDown")):
            tab.focus(selector)
            tab.keyboard.press(key)
        tab.focus("#start")
        tab.keyboard.press("KeyA")
        tab.keyboard.press("Enter")
        tab.click("[data-key=right]")
        expect(tab.locator("#steps")).to_have_text("7")
    [record] = read_episodes(tmp_path)
    assert record["actions"] == [[4, 1], [4, 2], [4, 3], [4, 4], [4, 0], [4, 1], [4, 2]]
    assert (record["seat"], record["member"], record["finished"]) == (1, 2, False)


def test_reload_keeps_the_episode_and_another_tab_has_its_own(open_tab):
    with run_server(make_config(make_line_population())) as host:
        first = open_tab(host)
        second = open_tab(host)
        play_keys(first, "<<<")
        play_keys(second, "<")
        first.reload()
        expect(first.locator("#steps")).to_have_text("3")
        expect(second.locator("#steps")).to_have_text("1")

        third = open_tab(host, f"?participant={first.text_content('#participant-name')}")
        expect(third.locator("#steps")).to_have_text("3")
        expect(first.locator("#detail")).to_contain_text("moved to another tab")


def test_open_page_continues_after_a_restart(open_tab, tmp_path):
    def make_study():
        population = make_fixed_population("foraging", [0, 1], horizon=2)
        return make_config(population, blind=True, episodes=2, writer=EpisodeWriter(tmp_path))

    with run_server(make_study()) as host:
        tab = open_tab(host, "?participant=007")
        play_keys(tab, "<<")
    expect(tab.locator("#detail")).to_contain_text("lipo play has stopped")
    with run_server(make_study(), host):
        tab.clock.run_for(RECONNECT_DELAY_MS)
        expect(tab.locator("#notice")).to_have_text(
            "Welcome back. You continue at episode 2. Press an arrow key."
        )
        play_keys(tab, ">>")
        expect(tab.locator("#detail")).to_have_text("That was the last episode. Thank you!")
    records = read_episodes(tmp_path)
    assert [(record["participant"], record["episode"]) for record in records] == [("007", 1), ("007", 2)]
    assert {record["member"] for record in records} == {0, 1}


def test_dropped_connection_is_reported_as_such_and_reconnects(open_tab):
    with run_server(make_config(make_line_population())) as host:
        tab = open_tab(host)
        play_keys(tab, "<")
        notice = tab.evaluate("""() => new Promise((resolve) => {
            socket.addEventListener("close", () => resolve(document.getElementById("notice").textContent));
            socket.close();
        })""")
        assert notice.startswith("The connection is lost. Reconnecting.")
        tab.clock.run_for(RECONNECT_DELAY_MS)
        play_keys(tab, "<")


def test_stalled_server_is_reported_and_keys_pressed_meanwhile_are_not_played(
    open_tab, tmp_path, monkeypatch
):
    is_stalled = Event()
    is_released = Event()
    send_message = server._send_message

    async def send_after_release(websocket, message):
        is_stalled.set()
        is_released.wait()  # blocks the event loop
        await send_message(websocket, message)

    with run_server(make_config(make_line_population(), writer=EpisodeWriter(tmp_path))) as host:
        tab = open_tab(host)
        play_keys(tab, "<")
        monkeypatch.setattr(server, "_send_message", send_after_release)
        try:
            tab.clock.run_for(PING_INTERVAL_MS)
            assert is_stalled.wait(TIMEOUT_MS / 1000)
            for _ in range(5):
                tab.keyboard.press("ArrowUp")
            tab.clock.run_for(STALL_TIMEOUT_MS)
            expect(tab.locator("#notice.error")).to_contain_text("Keys are ignored")
            for _ in range(5):
                tab.keyboard.press("ArrowDown")
        finally:
            is_released.set()
        play_keys(tab, ">")
    assert read_episodes(tmp_path)[0]["actions"] == [[1, 0], [2, 0]]


def test_failed_save_is_shown(open_tab, tmp_path):
    writer = EpisodeWriter(tmp_path / "study")
    with run_server(make_config(make_fixed_population("foraging", [0], horizon=1), writer=writer)) as host:
        tab = open_tab(host)
        expect(tab.locator("#save-status")).to_have_text("Your moves are saved under the name")
        writer.directory.rmdir()
        tab.keyboard.press("ArrowUp")
        expect(tab.locator("#headline")).to_have_text("An episode could not be saved.")
        expect(tab.locator("#save-status")).to_contain_text("Saving has failed")


def test_clock_advances_pauses_and_ends_a_study(open_tab, tmp_path):
    population = make_fixed_population("foraging", [0, 1], horizon=10)
    writer = EpisodeWriter(tmp_path)
    with run_server(
        make_config(population, "our-method", clock=200, blind=True, episodes=1, writer=writer)
    ) as host:
        tab = open_tab(host)
        tab.evaluate(
            "dispatchEvent(new KeyboardEvent('keydown', {code: 'ArrowUp'})); dispatchEvent(new Event('blur'))"
        )
        expect(tab.locator("#headline")).to_have_text("Paused.")
        expect(tab.locator("#steps")).to_have_text("1")
        tab.clock.run_for(100)  # 20 periods of the paused clock
        tab.keyboard.press("KeyX")
        for step_count in range(2, 10):
            expect(tab.locator("#steps")).to_have_text(str(step_count))
            tab.clock.run_for(5)
        expect(tab.locator("#detail")).to_have_text("That was the last episode. Thank you!")
        expect(tab.locator("#start")).to_be_disabled()
        assert "our-method" not in tab.content()
        assert "member" not in tab.content()
    [record] = read_episodes(tmp_path)
    assert [action for action, _ in record["actions"]] == [1] + [0] * 9
    assert record["pressed"] == [True] * 2 + [False] * 8


def test_held_key_repeats(open_tab, tmp_path):
    with run_server(make_config(make_line_population(), writer=EpisodeWriter(tmp_path))) as host:
        tab = open_tab(host)
        tab.keyboard.down("ArrowRight")
        expect(tab.locator("#steps")).to_have_text("1")
        tab.clock.run_for(FIRST_REPEAT_MS)
        expect(tab.locator("#steps")).to_have_text("2")
    assert read_episodes(tmp_path)[0]["actions"] == [[2, 0], [2, 0]]


@pytest.mark.parametrize("is_confirmed", [True, False])
def test_typed_name_is_used_and_stays_text(open_tab, tmp_path, is_confirmed):
    name = '"></select><img src=x onerror=alert(1)><i>{{7*7}}&amp;'
    with run_server(
        make_config(make_fixed_population("pmr-line", [0]), run=name, writer=EpisodeWriter(tmp_path))
    ) as host:
        tab = open_tab(host)
        tab.focus("#participant")
        tab.keyboard.insert_text(name)
        expect(tab.locator("#participant-name")).to_contain_text("guest-")
        with tab.expect_navigation():
            if is_confirmed:
                tab.keyboard.press("Enter")
            else:
                tab.click("#frame")
        play_keys(tab, "<")
        tab.click("#start")
        for selector in (
            "#runs",
            "#partner option:first-child",
            "#history td:nth-child(2)",
            "#participant-name",
        ):
            expect(tab.locator(selector)).to_have_text(name)
        expect(tab.locator("i, img[src=x]")).to_have_count(0)
    assert [record["participant"] for record in read_episodes(tmp_path)] == [name]
