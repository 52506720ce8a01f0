"""Credentials are redacted, and ordinary options survive."""

import json
from copy import deepcopy
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lipo_rllib.utils.secrets import REDACTED, contains_secret, redact_secrets, redact_text

SECRET_NAMES = [
    "api_key",
    "API_KEY",
    "apiKey",
    "ApiKey",
    "api-key",
    "APIKEY",
    "x-api-key",
    "env_config.api_key",
    "password",
    "dbPassword",
    "PGPASSWORD",
    "passwd",
    "pwd",
    "secret",
    "client_secret",
    "AWS_SECRET_ACCESS_KEY",
    "aws_access_key_id",
    "token",
    "HF_TOKEN",
    "authtoken",
    "Authorization",
    "auth",
    "credentials",
    "private_key",
    "license_key",
    "api_key_2",
    "key",
    "maps_key",
    "db_pass",
]


@pytest.mark.parametrize("name", SECRET_NAMES)
def test_secret_name_is_redacted_in_options_and_text(name):
    assert contains_secret(name, "SECRET123")
    assert redact_secrets({name: "SECRET123", "size": 3}) == {name: REDACTED, "size": 3}
    assert redact_text(f"lr=0.1,{name}=SECRET123,seed=0") == f"lr=0.1,{name}={REDACTED},seed=0"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("num_keys", 3),
        ("num_secrets", 3),
        ("key_position", [1, 2]),
        ("max_tokens", 5),
        ("token", 5),
        ("keyboard", "qwerty-123"),
        ("monkey", "X7Gq91Lp"),
        ("key", "yellow"),
        ("obs_key", "agent_0/observation"),
        ("keys", ["red", "purple"]),
        ("eos_token", "</s>"),
        ("secret_door", "north"),
        ("use_auth", True),
        ("api_key", None),
        ("api_key", ""),
        ("author", "A. Name"),
        ("layout", "task-with-a-very-long-layout-name"),
        ("env", "secrets:make_env"),
        ("env", "games.secret:make_env"),
        ("repository", "ssh://git@example.org/layouts"),
        ("server", "http://localhost:8000/runs/kitchen@3?size=2"),
        ("partners", ["runs/secret", "runs/kitchen@10"]),
        ("outcomes", ["secret", "public"]),
    ],
)
def test_ordinary_option_survives(name, value):
    assert not contains_secret(name, value)
    assert redact_secrets({name: value}) == {name: value}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgres://user:p@ss/word@host/db", "postgres://<redacted>@host/db"),
        ("https://x7Gq91Lp0@host/repository", "https://<redacted>@host/repository"),
        (
            "https://host/map?size=2&access_token=abc&v=1",
            "https://host/map?size=2&access_token=<redacted>&v=1",
        ),
        ("Server=host;Password=abc;", "Server=host;Password=<redacted>;"),
        ("simulator --api-key abc --fast", "simulator --api-key <redacted> --fast"),
        ('{"password": "two words"}', '{"password": <redacted>}'),
        ("use ghp_" + "a1" * 18, "use <redacted>"),
        ("AKIA" + "A1" * 8, "<redacted>"),
        ("sk-proj-" + "a1" * 12, "<redacted>"),
    ],
)
def test_secret_inside_a_string_is_redacted(text, expected):
    assert redact_secrets({"option": text}) == {"option": expected}


def test_nested_secrets_are_redacted_without_changing_the_input():
    @dataclass
    class Client:
        password: str

    options = {
        "wrappers": ["flatten_v0", {"package:wrap": {"headers": [("Authorization", "Basic SECRET123")]}}],
        "arguments": ["--size", "3", "--token", "SECRET123"],
        "credentials": {"user": "SECRET123"},
        "password": 123,
        "client": Client("SECRET123"),
    }
    original = deepcopy(options)
    redacted = redact_secrets(options)
    assert "123" not in json.dumps(redacted)
    assert redacted["arguments"] == ["--size", "3", "--token", REDACTED]
    assert options == original


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["list", "tuple", "dict"]), max_size=4), st.sampled_from(SECRET_NAMES))
def test_secret_is_found_at_any_depth(containers, name):
    options = {name: "SECRET123"}
    for container in containers:
        options = {"list": [0, options], "tuple": (options,), "dict": {"inner": options}}[container]
    assert contains_secret("options", options)
    assert "SECRET123" not in repr(redact_secrets(options))
