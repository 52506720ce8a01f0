"""`lipo play`, and the requests that its server accepts."""

import asyncio
import json
import re
import signal
import socket
import subprocess
import sys
from http.client import HTTPConnection

import aiohttp
import psutil
import pytest
from handmade import make_fixed_population
from play_server import make_config, make_line_population, run_server

from lipo_rllib.cli.main import main
from lipo_rllib.play.episodes import EpisodeWriter, read_episodes

UPGRADE_HEADERS = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}


def send_requests(host, requests, participant="P1"):
    """Returns the server's last message."""

    async def exchange_messages():
        async with aiohttp.ClientSession() as session:
            websocket = await session.ws_connect(f"http://{host}/game", params={"participant": participant})
            message = await websocket.receive()
            for request in requests:
                await websocket.send_str(request)
                message = await websocket.receive()
            return message

    return asyncio.run(exchange_messages())


def test_only_the_pages_own_origin_is_answered():
    def get_status(path, headers):
        connection = HTTPConnection(host)
        connection.request("GET", path, headers=headers)
        code = connection.getresponse().status
        connection.close()
        return code

    with run_server(make_config(make_line_population())) as host:
        port = host.partition(":")[2]
        own_headers = [
            {},
            {"Origin": f"http://{host}"},
            {"Host": "localhost:9000", "Origin": "http://localhost:9000"},
        ]
        foreign_headers = [
            {"Origin": "http://other.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Host": f"other.example:{port}", "Origin": f"http://other.example:{port}"},
            {"Host": f"localhost.other.example:{port}"},
            {"Sec-Fetch-Site": "cross-site"},
        ]
        for path, extra_headers, code in (
            ("/", {}, 200),
            ("/static/play.js", {}, 200),
            ("/game?participant=a", UPGRADE_HEADERS, 101),
        ):
            assert [get_status(path, headers | extra_headers) for headers in own_headers] == [code] * 3
            assert [get_status(path, headers | extra_headers) for headers in foreign_headers] == [403] * 6


def test_a_bad_request_closes_its_websocket_and_keeps_the_session():
    with run_server(make_config(make_line_population())) as host:
        assert send_requests(host, ['{"key": "up"}', "{"]).extra.startswith("Refused")
        assert send_requests(host, ['{"key": "fly"}']).extra == "Refused: the request is not valid"
        assert "1 to 100 printable" in send_requests(host, [], participant="x" * 101).extra
        assert send_requests(host, []).json()["episode"]["steps"] == 1


def test_a_key_that_was_delayed_in_transit_takes_no_step(tmp_path):
    with run_server(make_config(make_line_population(), writer=EpisodeWriter(tmp_path))) as host:
        server_time = send_requests(host, ['{"ping": true}']).json()["server_time"]
        requests = [
            {"key": "down", "server_time": server_time - 5},
            {"key": "up", "server_time": server_time + 60},
        ]
        send_requests(host, map(json.dumps, requests))
    assert read_episodes(tmp_path)[0]["actions"] == [[4, 0]]


def test_an_episode_that_cannot_be_saved_is_printed(tmp_path, capsys):
    writer = EpisodeWriter(tmp_path / "missing")
    with run_server(make_config(make_line_population(), writer=writer)) as host:
        send_requests(host, ['{"key": "up"}'])
        writer.directory.rmdir()
    assert json.loads(capsys.readouterr().err.splitlines()[-1])["actions"] == [[4, 0]]
    assert isinstance(writer.error, FileNotFoundError)


def test_the_command_listens_on_loopback_without_ray_and_saves_a_study_by_default_on_ctrl_c(tmp_path):
    make_line_population().save(tmp_path / "run")
    script = "import sys; from lipo_rllib.cli.main import main; sys.exit(main() + ('ray' in sys.modules))"
    options = ["--port", "0", "--blind", "--members", "1", "--seat", "1"]
    command = [sys.executable, "-c", script, "play", tmp_path / "run", *options]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, cwd=tmp_path
    ) as process:
        try:
            host = re.search(r"http://(\S+)/", process.stderr.readline())[1]
            sockets = psutil.Process(process.pid).net_connections()
            assert [f"{item.laddr.ip}:{item.laddr.port}" for item in sockets] == [host]
            assert host.startswith("127.0.0.1:")
            send_requests(host, ['{"key": "up"}', '{"key": null}'])
        finally:
            process.send_signal(signal.SIGINT)
        output, errors = process.communicate()
    [path] = (tmp_path / "episodes").iterdir()
    assert (process.returncode, output) == (0, f"Episodes saved in episodes/{path.name}: 1\n"), errors
    record = json.loads(path.read_text())
    assert (record["actions"], record["pressed"], record["finished"]) == (
        [[3, 4], [3, 0]],
        [True, False],
        False,
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("matrix", "'cmg-toy', and a person can play only the built-in overcooked, overcooked-ai, foraging"),
        ("nowhere", "nowhere"),
        ("run --port {used_port}", "port {used_port} is in use"),
        ("run --port 70000", "--port must be from 0 to 65535"),
        ("run --clock nan", "--clock must be"),
        ("run --episodes 0", "--episodes must be"),
        ("run --seed -1", "--seed must be"),
        ("run --save run/population.json", "cannot use run/population.json"),
    ],
)
def test_invalid_arguments_exit_with_status_2(tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    make_line_population().save("run")
    make_fixed_population("cmg-toy", [0]).save("matrix")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        used_port = listener.getsockname()[1]
        assert main(["play", "--port", "0", *arguments.format(used_port=used_port).split()]) == 2
    assert cause.format(used_port=used_port) in capsys.readouterr().err
