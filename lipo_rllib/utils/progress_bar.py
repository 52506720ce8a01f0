"""A progress bar on standard error: redrawn in a terminal, and one line at intervals in a log."""

import sys

from tqdm import tqdm

BAR_FORMAT = "{percentage:3.0f}% {bar:20} {n}/{total} iterations [{elapsed}, {remaining} left{postfix}]"
LOG_INTERVAL_SECONDS = 10


def create_progress_bar(total: int, done: int) -> tqdm:
    """Return a bar for `total` iterations, of which `done` are complete already."""
    options = {"total": total, "initial": done, "smoothing": 0.05, "miniters": 1}
    if sys.stderr.isatty():
        return tqdm(bar_format=BAR_FORMAT, mininterval=0.2, dynamic_ncols=True, **options)
    line_format = BAR_FORMAT.replace("{bar:20} ", "")
    return _LogProgressBar(bar_format=line_format, mininterval=LOG_INTERVAL_SECONDS, **options)


class _LogProgressBar(tqdm):
    _previous_line = ""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if (line := str(self)) != self._previous_line:
            print(line, file=sys.stderr, flush=True)
            self._previous_line = line
