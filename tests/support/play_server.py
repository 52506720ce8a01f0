"""A play server in a thread, and partners for it."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Event

from handmade import make_fixed_population

from lipo_envs.source import EnvSource
from lipo_rllib.play.instructions import create_instructions
from lipo_rllib.play.participant_session import SessionConfig
from lipo_rllib.play.partner_selection import select_partners
from lipo_rllib.play.server import Server


@cache
def get_instructions(env_name):
    return create_instructions(EnvSource(env_name))


def make_config(population, run="run", **options):
    return SessionConfig(
        select_partners({run: population}), get_instructions(population.source.name), **options
    )


def make_line_population():
    """Members of pmr-line that stay, move down and move up."""
    return make_fixed_population("pmr-line", [0, 3, 4])


@contextmanager
def run_server(config, host="127.0.0.1:0"):
    """Yields the server's `address:port`."""
    stop = Event()
    port = int(host.partition(":")[2])
    with socket.create_server(("127.0.0.1", port)) as listener, ThreadPoolExecutor() as pool:
        bound_host = f"127.0.0.1:{listener.getsockname()[1]}"
        future = pool.submit(asyncio.run, Server(config).serve(listener, stop.is_set))
        try:
            yield bound_host
        finally:
            stop.set()
            future.result()
