"""Starts and finishes W&B runs within time limits, without prompts or secrets. Holds the private W&B APIs."""

import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import Popen
from threading import Thread
from typing import Any

import wandb
from wandb.sdk import wandb_setup

from lipo_rllib.config.settings import Settings
from lipo_rllib.utils.secrets import REDACTED, contains_secret, redact_secrets, redact_text

CONNECT_TIMEOUT_SECONDS = 15
FINISH_TIMEOUT_SECONDS = 30
FINISH_MARGIN_SECONDS = 3

logger = logging.getLogger(__name__)


def start_run(settings: Settings, run_directory: Path, run_id: str, group: str | None) -> Any:
    """Return an online run if W&B's mode is online, it has an API key and it answers, or else an offline run.

    Args:
        settings: Logged as the run's config, with secrets redacted.
        run_directory: Names the run, and holds its files in `wandb/`.
        run_id: An online run with this id is resumed.
        group: The run's group.
    """
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    user_settings = wandb.setup(wandb.Settings(silent=True)).settings
    config = json.loads(json.dumps(settings.model_dump(), default=repr, skipkeys=True))
    options: dict[str, Any] = {
        "project": settings.wandb_project,
        "run_group": group and _redact_name(group, config),
        "run_id": run_id,
        "run_name": _redact_name(run_directory.name, config),
        "root_dir": str(run_directory),
        "reinit": "create_new",
        "console": "off",
        "silent": True,
        "symlink": False,
        "init_timeout": min(user_settings.init_timeout, CONNECT_TIMEOUT_SECONDS),
        "finish_timeout": user_settings.finish_timeout or FINISH_TIMEOUT_SECONDS,
        "finish_timeout_raises": True,
        "x_transaction_log_flush_interval": 1,  # so that a killed run loses little of its log file
    }
    if contains_secret("", [config, sys.argv, str(run_directory)]):
        # The metadata has the command line and the directory, and the saved code has the calling script.
        options |= {"x_disable_meta": True, "save_code": False}

    def init_run(**extra_options: Any) -> Any:
        run_settings = wandb.Settings(**options, **extra_options)
        return wandb.init(config=redact_secrets(config), allow_val_change=True, settings=run_settings)

    if user_settings.mode != "online":
        return init_run()
    try:
        if wandb.run is not None or wandb.login(prompt=False, verify=False):
            return init_run(resume="allow")
        cause = "has no API key (run `wandb login`, or set WANDB_API_KEY)"
    except (wandb.Error, TimeoutError) as error:
        wandb.setup().assert_service().inform_finish(run_id)  # else the failed attempt keeps run_id in use
        # Only the error's type is shown, because its text can quote the API key.
        cause = f"cannot be reached, or refused the key or the project ({type(error).__name__})"
    run = init_run(mode="offline")
    logger.warning("W&B %s. Logging offline: `wandb sync %s` uploads it.", cause, get_sync_directory(run))
    return run


def finish_run(run: Any, log_final_records: Callable[[], None]) -> None:
    """Call `log_final_records` and finish `run`, waiting little longer than its `finish_timeout` for both."""

    def upload_records() -> None:
        with log_and_suppress_errors("log the last iteration and the population"):
            log_final_records()
        with log_and_suppress_errors(f"finish its upload. `wandb sync {sync_directory}` sends the rest"):
            run.finish()

    sync_directory = get_sync_directory(run)
    # The client's own timeout starts only when all earlier records have been sent, which may never happen.
    upload_thread = Thread(target=upload_records, daemon=True)
    upload_thread.start()
    upload_thread.join(run.settings.finish_timeout + FINISH_MARGIN_SECONDS)
    service_process = _get_service_process()
    has_service_exited = service_process is not None and service_process.poll() is not None
    if upload_thread.is_alive() or has_service_exited:
        # At exit, the client would wait for a blocked service, and print a traceback for a dead one.
        if run._run_status_checker is not None:  # its thread would raise at its next request
            run._run_status_checker.stop()
        if service_process is not None:
            service_process.kill()
        with suppress(OSError, SystemExit):  # either reports that the service was killed
            wandb.teardown()
        upload_thread.join(FINISH_MARGIN_SECONDS)


def get_sync_directory(run: Any) -> Path:
    """Return the directory that `wandb sync` takes to upload `run`."""
    return Path(run.dir).parent


@contextmanager
def log_and_suppress_errors(action: str) -> Iterator[None]:
    """Log an error in `action` as a warning, so that a failure of W&B never ends training."""
    try:
        yield
    except Exception as error:
        logger.warning("W&B could not %s (%s).", action, type(error).__name__)


def _get_service_process() -> Popen | None:
    """Return the `wandb-core` process, if this process started it and has not torn it down."""
    with suppress(AssertionError, AttributeError):
        return wandb_setup.singleton().assert_service()._proc._process  # type: ignore[union-attr]
    return None


def _redact_name(name: str, config: Mapping[str, Any]) -> str:
    """Return a trial's `KEY=VALUE,...` name without the values of the secret options in `config`.

    Such a value is found by its key, because a directory name holds it escaped or truncated.
    """
    for key in _find_secret_keys(config):
        name = re.sub(rf"(?<={re.escape(key)}=)[^,]*", REDACTED, name)
    return redact_text(name)


def _find_secret_keys(options: Mapping[str, Any]) -> Iterator[str]:
    for key, value in options.items():
        if contains_secret(key, value):
            yield key
            if isinstance(value, Mapping):
                yield from _find_secret_keys(value)
