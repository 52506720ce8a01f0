"""The main program of a `ProcessHandle`'s child. Its argument is the descriptor of its socket."""

import gc
import os
import pickle
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection


def serve_requests(connection: Connection) -> None:
    """Build a worker from the first message, and answer requests until the connection closes."""
    serialized_arguments = connection.recv_bytes()  # before the slow imports, since the sender blocks
    gc.disable()  # collections during these imports would take a tenth of their time
    try:
        import torch

        from lipo_rllib.training.process_setup import configure_allocator
        from lipo_rllib.training.worker import Worker

        configure_allocator()
        worker = Worker(*pickle.loads(serialized_arguments), torch.device("cpu"), is_remote=True)  # type: ignore[call-arg, misc]
    except Exception as error:
        connection.send_bytes(_serialize_error(error))
        return
    gc.freeze()
    gc.enable()
    try:
        connection.send(None)
        while True:
            request = connection.recv()
            try:
                content = pickle.dumps(worker.handle_request(request), pickle.HIGHEST_PROTOCOL)
            except Exception as error:
                content = _serialize_error(error)
            connection.send_bytes(content)
    finally:
        worker.close()


def _serialize_error(error: Exception) -> bytes:
    """Pickling drops the traceback, so it goes in a note. An exception that does not pickle goes as text."""
    text = "".join(traceback.format_exception(error))
    error.add_note(f"In a worker process:\n{text}")
    with suppress(Exception):
        content = pickle.dumps(error)
        pickle.loads(content)
        return content
    return pickle.dumps(RuntimeError(text))


if __name__ == "__main__":
    with suppress(EOFError, OSError):
        serve_requests(Connection(int(sys.argv[1])))
    sys.stdout.flush()
    os._exit(0)  # tearing down torch takes longer than the main process should wait
