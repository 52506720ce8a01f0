"""`lipo play`."""

import asyncio
import errno
import signal
import socket
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from lipo_envs import InputError
from lipo_rllib.populations import resolver
from lipo_rllib.utils.formatting import format_count
from lipo_rllib.utils.signal_handling import InterruptHandler

if TYPE_CHECKING:
    from lipo_rllib.play.participant_session import SessionConfig
    from lipo_rllib.populations.population import Population

HOST = "127.0.0.1"
DEFAULT_PORT = 8470
DEFAULT_STUDY_DIRECTORY = Path("episodes")
OPTION_RANGES = {"port": (0, 65535), "clock": (0, 20), "episodes": (1, 10**6), "seed": (0, 2**63 - 1)}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", nargs="+", help="a run or population directory, or its URI")
    parser.add_argument(
        "--port", type=int, default=DEFAULT_PORT, help="0 takes any free port (default: %(default)s)"
    )
    parser.add_argument(
        "--save",
        metavar="DIR",
        type=Path,
        help="write the episodes to a new file in DIR, and continue the participants that it holds "
        f"(default with --blind or --episodes: {DEFAULT_STUDY_DIRECTORY})",
    )
    study = parser.add_argument_group("for a user study")
    study.add_argument("--members", metavar="I", type=int, nargs="+", help="offer only these members")
    study.add_argument("--blind", action="store_true", help="assign unnamed partners in a shuffled order")
    study.add_argument("--episodes", metavar="N", type=int, help="how many each participant plays")
    study.add_argument("--seat", type=int, choices=(0, 1), help="fix the person's seat")
    study.add_argument(
        "--clock", metavar="RATE", type=float, help="fix the steps per second. At 0 each step waits for a key"
    )
    study.add_argument("--seed", metavar="S", type=int, help="give all participants the same initial states")


def run(arguments: Namespace, interrupts: InterruptHandler) -> str:
    for name, (minimum, maximum) in OPTION_RANGES.items():
        value = getattr(arguments, name)
        if value is not None and not minimum <= value <= maximum:
            raise InputError(f"--{name} must be from {minimum} to {maximum}, not {value}")
    with _create_listener(arguments.port) as listener:
        config = _create_config(arguments)

        from lipo_rllib.play.episodes import read_episodes
        from lipo_rllib.play.server import Server

        writer = config.writer
        saved_records = read_episodes(writer.directory) if writer else []
        server = Server(config)
        with interrupts.defer_interrupts() as should_stop:
            if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # a closed terminal, unless under nohup
                signal.signal(signal.SIGHUP, lambda *_: interrupts.requested.set())
            url = f"http://{HOST}:{listener.getsockname()[1]}/"
            print(f"Play {config.instructions.title} at {url}  (Ctrl-C stops)")
            if writer:
                print(f"Episodes go to a new file in {writer.directory}")
            if saved_records:
                episodes = format_count(len(saved_records), "episode")
                print(f"It holds {episodes}. Each participant continues after their own.")
            asyncio.run(server.serve(listener, should_stop))
    if writer is None:
        return "Stopped. To keep episodes, add --save DIR."
    if writer.error:
        raise writer.error
    return (
        f"Episodes saved in {writer.path}: {writer.saved_count}" if writer.path else "No episode was played."
    )


def _create_config(arguments: Namespace) -> SessionConfig:
    runs: dict[str, Population] = {}
    for reference in arguments.runs:
        runs |= resolver.load_populations(reference)

    from lipo_rllib.play.episodes import EpisodeWriter
    from lipo_rllib.play.instructions import create_instructions
    from lipo_rllib.play.participant_session import SessionConfig
    from lipo_rllib.play.partner_selection import select_partners

    partners = select_partners(runs, arguments.members)
    is_study = arguments.blind or arguments.episodes is not None
    directory = arguments.save or (DEFAULT_STUDY_DIRECTORY if is_study else None)
    return SessionConfig(
        partners,
        create_instructions(partners[0].population.source),
        seat=arguments.seat,
        clock=arguments.clock,
        blind=arguments.blind,
        episodes=arguments.episodes,
        seed=arguments.seed,
        writer=EpisodeWriter(directory.expanduser()) if directory else None,
    )


def _create_listener(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        cause = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be opened: {error.strerror}"
        raise InputError(f"port {port} {cause}. Choose another with --port, or any with --port 0") from None
