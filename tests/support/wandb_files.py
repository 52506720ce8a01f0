"""Reads what W&B's client wrote: a header, then protobuf records in LevelDB's log format."""

import json
import struct
from collections import defaultdict
from types import SimpleNamespace

from wandb.proto.wandb_internal_pb2 import Record

BLOCK_SIZE = 32768
HEADER_SIZE = 7
FULL_FRAGMENT = 1
LAST_FRAGMENT = 4


def read_records(path):
    """Yield the complete records of a file, which the service can still be appending to."""
    content = path.read_bytes()
    offset = HEADER_SIZE
    record_bytes = b""
    while offset + HEADER_SIZE <= len(content):
        remaining_block_size = BLOCK_SIZE - offset % BLOCK_SIZE
        if remaining_block_size < HEADER_SIZE:
            offset += remaining_block_size
            continue
        _, length, fragment_type = struct.unpack_from("<IHB", content, offset)
        offset += HEADER_SIZE + length
        record_bytes += content[offset - length : offset]
        if offset <= len(content) and fragment_type in (FULL_FRAGMENT, LAST_FRAGMENT):
            yield Record.FromString(record_bytes)
            record_bytes = b""


def count_history_records(path):
    return sum(record.HasField("history") for record in read_records(path))


def decode_items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read_logged_runs(run_directory, prefix="offline-run"):
    """Return each process's part of the W&B run in `run_directory`, oldest first."""
    runs = []
    paths = run_directory.glob(f"wandb/{prefix}-*/*.wandb")
    for path in sorted(paths, key=lambda path: path.stat().st_mtime):
        records = defaultdict(list)
        for record in read_records(path):
            record_type = record.WhichOneof("record_type")
            records[record_type].append(getattr(record, record_type))
        run = records["run"][0]
        rows = [decode_items(row.item) for row in records["history"]]
        runs.append(
            SimpleNamespace(
                id=run.run_id,
                name=run.display_name,
                project=run.project,
                group=run.run_group,
                config=decode_items(run.config.update),
                rows=rows,
                steps=[row["_step"] for row in rows],
                x_axes={metric.glob_name: metric.step_metric for metric in records["metric"]},
                summary=decode_items(item for summary in records["summary"] for item in summary.update),
                artifacts=records["artifact"],
                finished=bool(records["exit"]),
                files=path.parent / "files",
                records=records,
            )
        )
    return runs
