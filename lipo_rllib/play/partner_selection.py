"""The members that a person can play with."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256

from lipo_envs import InputError
from lipo_rllib.evaluation.cross_play import evaluate
from lipo_rllib.play.episodes import EpisodeRecord
from lipo_rllib.play.instructions import PLAYABLE_ENVS, create_instructions
from lipo_rllib.populations.env_compatibility import resolve_env_source, validate_spaces
from lipo_rllib.populations.population import Population
from lipo_rllib.report.member_status import has_frozen_partners
from lipo_rllib.utils.secrets import redact_text

SELF_PLAY_EPISODES = 32
MIN_USUAL_SHARE = 0.1


@dataclass(frozen=True)
class Partner:
    """Member `member` of `population`, which the user named `run`. The page calls it `name`."""

    name: str
    run: str
    population: Population
    member: int

    @cached_property
    def weights_sha256(self) -> str:
        return sha256(self.population.actors[self.member].numpy().tobytes()).hexdigest()

    @cached_property
    def usual_outcomes(self) -> list[str]:
        """Its outcomes in at least 10% of self-play, most frequent first. A generalist has none."""
        if has_frozen_partners(self.population.provenance):
            return []
        result = evaluate(self.population[[self.member]], episodes=SELF_PLAY_EPISODES)
        shares = result["outcomes"][0] if result["outcomes"] else {}
        outcomes = [outcome for outcome, share in shares.items() if share >= MIN_USUAL_SHARE]
        return sorted(outcomes, key=shares.__getitem__, reverse=True)

    def matches_record(self, record: EpisodeRecord) -> bool:
        """Return whether `record` was played with this partner, also under another path to its run."""
        if (record["env"], record["member"]) != (self.population.source.name, self.member):
            return False
        if "weights_sha256" in record:
            return record["weights_sha256"] == self.weights_sha256
        return (record["run"], record["iteration"]) == (self.run, self.population.iteration)


def select_partners(runs: Mapping[str, Population], members: Sequence[int] | None = None) -> list[Partner]:
    """Return the `members` of each run, or all. Among several runs, a population of one is always included.

    Raises:
        InputError: If the runs are not of one playable environment, or one lacks a member in `members`.
    """
    _validate_envs(runs)
    partners = []
    for reference, population in runs.items():
        run = redact_text(reference)
        size = len(population)
        if size == 1 and (len(runs) > 1 or members is None):
            partners.append(Partner(run, run, population, 0))
            continue
        for member in dict.fromkeys(range(size) if members is None else members):
            if member not in range(size):
                raise InputError(f"{run} has no member {member}. Its members are 0 to {size - 1}")
            name = f"member {member}" if len(runs) == 1 else f"{run}, member {member}"
            partners.append(Partner(name, run, population, member))
    return partners


def _validate_envs(runs: Mapping[str, Population]) -> None:
    for run, population in runs.items():
        env_name = population.source.name
        if env_name not in PLAYABLE_ENVS or not population.trusted:
            raise InputError(
                f"{run} was trained on {env_name!r}, and a person can play only the built-in "
                + ", ".join(PLAYABLE_ENVS)
            )
        with closing(resolve_env_source(population, None).make(1)) as env:
            validate_spaces(population, env.layout, population.source.display_name)
    env_names = {run: population.source.name for run, population in runs.items()}
    if len(set(env_names.values())) > 1:
        raise InputError(f"the runs must be of one environment, and they are of {env_names}")
    first_run, *other_runs = runs
    for run in other_runs:
        first_source, source = runs[first_run].source, runs[run].source
        if source != first_source and not create_instructions(source).has_same_text(
            create_instructions(first_source)
        ):
            raise InputError(
                f"{first_run} and {run} have different rules in env_config, and the page explains one set. "
                "Run lipo play for each"
            )
