"""Fingerprints of what a result was computed from, beyond its settings: code, weights and behaviour."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lipo_rllib.config.settings import Settings
from lipo_rllib.experiments.code_hash import compute_code_hash
from lipo_rllib.experiments.env_probe import probe_env
from lipo_rllib.populations.resolver import is_custom_policy

#: A value for each component. The keys are stored, and those about the environment start with `env_`.
type Fingerprint = dict[str, str]

COMPONENT_DESCRIPTIONS = {
    "env_behaviour": "the environment's behaviour",
    "env_code": "the environment's code",
    "method_code": "the method's code",
    "encoder_code": "the encoder's code",
    "partners": "the partners' weights or code",
    "grow_from": "the weights of grow_from",
}
#: The behaviour of an environment that does not reproduce its episodes from their seeds.
UNSEEDED = "unseeded"
#: Allows for floating-point differences between machines.
BEHAVIOUR_TOLERANCE = 1e-5
#: How many probes must agree before a behaviour is recorded, and before it counts as changed.
RECORDING_PROBE_COUNT = 2
CONFIRMING_PROBE_COUNT = 10


class Fingerprinter:
    """Computes and compares fingerprints. It probes each environment and loads each partner only once."""

    def __init__(self) -> None:
        self._probes: dict[str, list[list[float]]] = {}
        self._policy_hashes: dict[str, str] = {}

    def compute_fingerprint(self, settings: Settings) -> Fingerprint:
        """Return the whole fingerprint of a run. Raises InputError if something that it names is unusable."""
        behaviour = self._measure_behaviour(settings, RECORDING_PROBE_COUNT)
        return {"env_behaviour": behaviour} | self.compute_static_fingerprint(settings)

    def compute_static_fingerprint(self, settings: Settings) -> Fingerprint:
        """Return the components that need no environment: the user's code, and the weights that it loads."""
        fingerprint = {
            f"{name}_code": compute_code_hash(import_path)
            for name, import_path in settings
            if name in ("env", "method", "encoder") and ":" in (import_path or "")
        }
        if settings.partners:
            fingerprint["partners"] = hash_values(*map(self._hash_policies, settings.partners))[:12]
        if settings.grow_from:
            fingerprint["grow_from"] = self._hash_policies(settings.grow_from)[:12]
        return fingerprint

    def find_changes(self, stored: Mapping[str, str], settings: Settings) -> list[str]:
        """Return the components of the `stored` fingerprint that differ from those of `settings` now."""
        if not stored:
            return []
        changes = find_differences(stored, self.compute_static_fingerprint(settings))
        # An unseeded environment can repeat itself by chance, so a difference needs further probes.
        if all(
            _is_other_behaviour(
                stored.get("env_behaviour", UNSEEDED), self._measure_behaviour(settings, count)
            )
            for count in (RECORDING_PROBE_COUNT, CONFIRMING_PROBE_COUNT)
        ):
            changes.insert(0, "env_behaviour")
        return changes

    def _measure_behaviour(self, settings: Settings, probe_count: int) -> str:
        probes = self._probes.setdefault(hash_env_settings(settings), [])
        while len(probes) < probe_count:
            probes.append(probe_env(settings.create_env_source()))
        if not all(_is_close(probe, probes[0]) for probe in probes):
            return UNSEEDED
        return "/".join(f"{value:.8g}" for value in probes[0])

    def _hash_policies(self, reference: str) -> str:
        if is_custom_policy(reference):
            return compute_code_hash(reference)
        if reference not in self._policy_hashes:
            from lipo_rllib.populations.policy_pool import PolicyPool

            self._policy_hashes[reference] = hash_values(
                PolicyPool([reference]).compute_member_fingerprints()
            )
        return self._policy_hashes[reference]


def find_differences(stored: Mapping[str, str], current: Mapping[str, str]) -> list[str]:
    """Return the components that both fingerprints have, with different values."""
    return [name for name, value in current.items() if stored.get(name, value) != value]


def describe_components(names: Sequence[str]) -> str:
    return " and ".join(COMPONENT_DESCRIPTIONS[name] for name in names)


def hash_env_settings(settings: Settings) -> str:
    return hash_values(settings.env, settings.env_config, settings.wrappers)[:12]


def hash_values(*values: Any) -> str:
    """Return the SHA-256 of `values` as JSON with sorted keys. Stored digests depend on this encoding."""
    with_string_keys = json.loads(json.dumps(values, default=str))
    return hashlib.sha256(json.dumps(with_string_keys, sort_keys=True).encode()).hexdigest()


def _is_other_behaviour(stored: str, current: str) -> bool:
    if UNSEEDED in (stored, current):
        return False
    try:
        return not _is_close(*(list(map(float, behaviour.split("/"))) for behaviour in (stored, current)))
    except ValueError:  # the stored value was edited
        return True


def _is_close(first: Sequence[float], second: Sequence[float]) -> bool:
    return np.allclose(first, second, rtol=BEHAVIOUR_TOLERANCE, atol=BEHAVIOUR_TOLERANCE, equal_nan=True)
