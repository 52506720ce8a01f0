"""How long `lipo play` takes to answer a key: from the key's event to the paint after the new frame's.

It starts the command on RUN, and presses keys in headless Chromium.
"""

import argparse
import re
import runpy
import signal
import subprocess
import sys
from itertools import cycle, islice

import numpy as np
from common import LIPO, ROOT, print_table

chromium_page = runpy.run_path(str(ROOT / "tests/support/browser.py"))["open_chromium_page"]

KEYS = ("ArrowUp", "ArrowRight", "ArrowDown", "ArrowLeft", "Space")
LATENCY_PROBE = """() => {
  window.latency = new Promise((resolve) => addEventListener("keydown", ({ timeStamp }) => {
    const frame = document.getElementById("frame");
    frame.onload = async () => {
      await frame.decode();
      requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - timeStamp)));
    };
  }, { once: true }));
}"""


def measure_latencies(url: str, key_count: int) -> list[float]:
    """Return each key's latency in milliseconds. Enter, which starts the next episode, is included."""
    times = []
    with chromium_page() as page:
        page.goto(url)
        page.wait_for_selector("#frame[src]")
        page.screenshot()  # waits for the first paint, as a person would
        for key in islice(cycle(KEYS), key_count):
            page.evaluate(LATENCY_PROBE)
            page.keyboard.press("Enter" if "Enter" in page.inner_text("#notice") else key)
            times.append(page.evaluate("latency"))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--keys", type=int, default=300)
    arguments = parser.parse_args()
    command = [*LIPO, "play", arguments.run, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = server.stderr.readline()
            url_match = re.search(r"http://\S+", line) or sys.exit(line)
            times = measure_latencies(url_match[0], arguments.keys)
        finally:
            server.send_signal(signal.SIGINT)
    cells = [f"{value:.0f} ms" for value in (*np.percentile(times, [50, 95, 100]), times[0])]
    print_table(["keys", "median", "95th percentile", "worst", "the first"], [[len(times), *cells]])


if __name__ == "__main__":
    main()
