"""`--out` as a URI, on an S3-compatible server that the tests start."""

import json
import logging
from itertools import count

import boto3
import pytest
from harness import SMALL_RUN_ARGUMENTS, hash_files, read_iterations
from moto.server import ThreadedMotoServer

from lipo_envs import InputError
from lipo_rllib.storage import file_stores
from lipo_rllib.storage.file_stores import ArrowFileStore
from lipo_rllib.storage.run_directory import RunDirectory

TRAIN = ("train", "cmg-toy", *SMALL_RUN_ARGUMENTS)
CREDENTIALS = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}


@pytest.fixture(scope="module")
def endpoint():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    address = "{}:{}".format(*server.get_host_and_port())
    boto3.client("s3", "us-east-1", endpoint_url=f"http://{address}", **CREDENTIALS).create_bucket(
        Bucket="bucket"
    )
    yield address
    server.stop()


@pytest.fixture
def make_uri(endpoint, monkeypatch):
    """The credentials are in the URI, since Ray's workers were started before this test."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return lambda path: f"s3://test:test@{path}?endpoint_override={endpoint}&scheme=http&region=us-east-1"


def download_run(location):
    directory = RunDirectory.from_uri(location)
    directory.download_files(["*"])
    return directory


def test_run_in_a_bucket_resumes_exactly_and_prunes_checkpoints(
    lipo, run_rejected_command, make_uri, tmp_path
):
    location = make_uri("bucket/run")
    output = lipo(*TRAIN, "iterations=3", "--out", location)
    assert "s3://bucket/run?" in output.out and "test:test" not in output.out + output.err
    assert "seed was 0 and is now 1" in run_rejected_command(*TRAIN, "seed=1", "--out", location)
    assert "holds no run" in run_rejected_command(*TRAIN, "--out", make_uri("bucket"))
    assert "Continuing from iteration 3" in lipo(*TRAIN, "iterations=5", "--out", location).err
    assert list(tmp_path.iterdir()) == []

    lipo(*TRAIN, "iterations=5", "--out", (tmp_path / "local").as_uri())
    stored = download_run(location)
    assert read_iterations(stored.path) == [1, 2, 3, 4, 5]
    assert hash_files(stored.population_path) == hash_files(tmp_path / "local/population")
    assert sorted(path.name[:8] for path in stored.checkpoints_path.iterdir()) == ["00000004", "00000005"]
    evaluations = [
        json.loads(lipo("evaluate", run, "--episodes", "5", "--json").out) for run in (location, "local")
    ]
    assert evaluations[0] == evaluations[1]


def test_run_resumes_after_an_interrupted_upload(lipo, make_uri, tmp_path, monkeypatch):
    monkeypatch.setattr("lipo_rllib.cli.train.write_closing_report", lambda *_: None)
    lipo(*TRAIN, "iterations=2", "--out", "uninterrupted")
    monkeypatch.setattr("lipo_rllib.storage.retrying_store.RETRY_DELAYS_SECONDS", ())
    write = ArrowFileStore.write
    # The lease, lock, config, fingerprint and results; then twice the results and three files of a save.
    for write_limit in (2, 3, 4, 6, 10, 11, 12):

        def write_or_fail(store, name, content, write_counter=count(), write_limit=write_limit):  # noqa: B008
            if next(write_counter) >= write_limit:
                raise OSError("the network is down")
            write(store, name, content)

        arguments = (*TRAIN, "iterations=2", "--out", make_uri(f"bucket/cut-{write_limit}"))
        with monkeypatch.context() as patch:
            patch.setattr(ArrowFileStore, "write", write_or_fail)
            assert "the network is down" in lipo(*arguments, status=2).err
        lipo(*arguments)
        stored = download_run(arguments[-1])
        assert read_iterations(stored.path) == [1, 2]
        assert hash_files(stored.population_path) == hash_files(tmp_path / "uninterrupted/population")


def test_sweep_in_a_bucket_resumes(local_ray, lipo, make_uri):
    arguments = (
        "sweep",
        "cmg-toy",
        *SMALL_RUN_ARGUMENTS,
        "max_concurrent_trials=1",
        "--out",
        make_uri("bucket/sweep"),
    )
    assert "Running 1 of 1 trials" in lipo(*arguments, "seeds=1", "iterations=2").err
    assert "Running 2 of 2 trials" in lipo(*arguments, "seeds=2", "iterations=3").err
    assert "Running 0 of 2 trials" in lipo(*arguments, "seeds=2", "iterations=3").err
    stored = download_run(make_uri("bucket/sweep"))
    assert [read_iterations(stored.path / f"seed={seed}") for seed in (0, 1)] == [[1, 2, 3]] * 2
    result_paths = [stored.path / f"seed={seed}/result.json" for seed in (0, 1)]
    last_results = [json.loads(path.read_text().splitlines()[-1]) for path in result_paths]
    assert [result["iterations_since_restore"] for result in last_results] == [1, 3]
    assert (stored.path / "trials.csv").read_text().count("finished") == 2


def test_missing_bucket_or_run_is_rejected_by_name(run_rejected_command, make_uri):
    assert "nowhere" in run_rejected_command(*TRAIN, "--out", make_uri("nowhere/run"))
    assert run_rejected_command("evaluate", make_uri("bucket/nothing")).startswith("s3://bucket/nothing?")


def test_lease_is_exclusive_and_expires_without_renewal(make_uri, monkeypatch):
    monkeypatch.setattr(file_stores, "LEASE_RENEWAL_SECONDS", 0.05)
    location = make_uri("bucket/held")
    store = ArrowFileStore(location)
    holder = RunDirectory.from_uri(location)
    with holder.acquire_lock(), monkeypatch.context() as patch:
        patch.setattr(file_stores, "LEASE_EXPIRY_INTERVAL_COUNT", 1000)
        with (
            pytest.raises(InputError, match="another process is using"),
            RunDirectory.from_uri(location).acquire_lock(),
        ):
            pass
    assert store.list_names("") == []

    store.write(file_stores.LEASE_FILE_NAME, b"a process that was killed")
    with holder.acquire_lock():
        holder.upload_changes()
    monkeypatch.setattr(file_stores, "LEASE_RENEWAL_SECONDS", 1000)
    with holder.acquire_lock():
        store.write(file_stores.LEASE_FILE_NAME, b"a process that took over")
        with pytest.raises(InputError, match="has taken over"):
            holder.upload_changes()
    assert store.read(file_stores.LEASE_FILE_NAME) == b"a process that took over"


def test_file_size_is_known_without_reading(make_uri):
    store = ArrowFileStore(make_uri("bucket/sizes"))
    store.write("weights", b"12345")
    assert (store.get_size("weights"), store.get_size("missing")) == (5, 0)
