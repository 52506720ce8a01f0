"""One participant's episodes: the requests that the page can make, and the state that it displays."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from lipo_envs import InputError
from lipo_rllib.play.episodes import EpisodeRecord, EpisodeWriter, read_episodes
from lipo_rllib.play.human_episode import HumanEpisode
from lipo_rllib.play.instructions import Instructions
from lipo_rllib.play.partner_selection import Partner

CLOCK_RATES = (0, 2, 4, 8)
SEED_LIMIT = 2**31


@dataclass(frozen=True)
class Choices:
    """`partner` is an index, or None for a hidden one. `clock` is in steps per second, and 0 disables it."""

    partner: int | None
    seat: int
    clock: float


@dataclass(frozen=True)
class SessionConfig:
    """The options of `lipo play`. A participant chooses `seat` and `clock` if they are None."""

    partners: Sequence[Partner]
    instructions: Instructions
    seat: int | None = None
    clock: float | None = None
    blind: bool = False
    episodes: int | None = None
    seed: int | None = None
    writer: EpisodeWriter | None = None

    @property
    def is_study(self) -> bool:
        return self.blind or self.episodes is not None

    @property
    def allowed_values(self) -> dict[str, Sequence[Any]]:
        """The values of each field of Choices. A session starts with the first."""
        return {
            "partner": [None] if self.blind else [*range(len(self.partners)), None],
            "seat": [0, 1] if self.seat is None else [self.seat],
            "clock": CLOCK_RATES if self.clock is None else [self.clock],
        }


@dataclass(frozen=True)
class PastEpisode:
    """`row` is the episode's row in the page's history table."""

    partner_index: int
    is_finished: bool
    row: dict[str, Any]


def normalize_participant(name: str) -> str:
    """Return the key under which two spellings of a name are one participant."""
    return name.strip().casefold()


class ParticipantSession:
    """The episodes of one participant. It continues after those in the directory of `config.writer`."""

    def __init__(self, config: SessionConfig, participant: str) -> None:
        self.participant = participant
        self._config = config
        self._seed = int(np.random.default_rng().integers(SEED_LIMIT)) if config.seed is None else config.seed
        self._choices = Choices(**{name: values[0] for name, values in config.allowed_values.items()})
        self._history: list[PastEpisode] = []
        self._last_saved_number = 0
        if config.writer:
            self._restore_history(read_episodes(config.writer.directory))
        self._first_number = self._last_saved_number + 1
        self._start_episode()

    def handle_request(self, request: Any) -> None:
        """Apply a `key` or `start` request. One that is too late, as a key after the last step, is ignored.

        Raises:
            InputError: If `request` is malformed, or asks for a choice that the config does not allow.
        """
        actions = self._config.instructions.actions
        allowed_values = self._config.allowed_values
        match request:
            case {"key": str(key)} if key in actions:
                self._take_step(actions[key], is_pressed=True)
            case {"key": None}:
                self._take_step(actions["wait"], is_pressed=False)
            case {"start": dict(choices)} if all(
                value in allowed_values.get(name, ()) for name, value in choices.items()
            ):
                self._restart_episode(choices)
            case _:
                raise InputError("the request is not valid")

    def save_unfinished_episode(self) -> None:
        """End and save the episode in progress, if there is one."""
        if self._is_in_progress:
            self._save_episode()

    def get_view(self) -> dict[str, Any]:
        """Return the state that the page displays, as JSON values."""
        limit = self._config.episodes
        return {
            "participant": self.participant,
            "choices": asdict(self._choices),
            "episode": self._history[-1].row if self._is_complete else self._create_current_row(),
            "episode_count": limit and limit + self._last_saved_number - len(self._counted_episodes),
            "reward": self.episode.last_reward,
            "is_over": self.episode.is_finished or self._is_complete,
            "is_resumed": self._number == self._first_number > 1,
            "can_start": self._can_start,
            "partner_hint": self._create_partner_hint(),
            "history": [episode.row for episode in self._history],
        }

    @property
    def _counted_episodes(self) -> list[PastEpisode]:
        """In a study only a shutdown leaves an episode unfinished, and that episode is played again."""
        return [episode for episode in self._history if episode.is_finished or not self._config.is_study]

    @property
    def _is_complete(self) -> bool:
        return self._config.episodes is not None and len(self._counted_episodes) >= self._config.episodes

    @property
    def _is_saved(self) -> bool:
        return self._number == self._last_saved_number

    @property
    def _is_in_progress(self) -> bool:
        return bool(self.episode.rewards) and not self._is_saved

    @property
    def _can_start(self) -> bool:
        """In a study, a participant cannot abandon an episode."""
        return not self._is_complete and not (self._config.is_study and self._is_in_progress)

    def _restore_history(self, records: Sequence[EpisodeRecord]) -> None:
        """Numbering continues after all of the participant's `records`, but only this study's count."""
        key = normalize_participant(self.participant)
        own_records = [record for record in records if normalize_participant(record["participant"]) == key]
        for record in sorted(own_records, key=lambda record: record["episode"]):
            self.participant = record["participant"]
            self._last_saved_number = record["episode"]
            if self._config.blind and not record["hidden"]:
                continue
            for partner_index, partner in enumerate(self._config.partners):
                if partner.matches_record(record):
                    self._append_history(record, partner_index)
                    break

    def _restart_episode(self, requested_choices: dict[str, Any]) -> None:
        if not self._can_start:
            return
        self.save_unfinished_episode()
        for name, value in requested_choices.items():
            values = self._config.allowed_values[name]
            # The config's own value is stored, since JSON's 1.0 and true equal 1.
            self._choices = replace(self._choices, **{name: values[values.index(value)]})
        self._start_episode()

    def _start_episode(self) -> None:
        self._number = self._last_saved_number + 1
        chosen_index = self._choices.partner
        self._partner_index = self._assign_partner() if chosen_index is None else chosen_index
        rng = np.random.default_rng([self._seed, len(self._counted_episodes)])
        self.episode = HumanEpisode(
            self._config.partners[self._partner_index], self._choices.seat, int(rng.integers(SEED_LIMIT))
        )

    def _assign_partner(self) -> int:
        """Return the next index in the participant's own order: each partner once, before any twice."""
        partner_count = len(self._config.partners)
        round_index = len(self._counted_episodes) // partner_count
        round_episodes = self._counted_episodes[round_index * partner_count :]
        used_indices = {episode.partner_index for episode in round_episodes}
        rng = np.random.default_rng([self._seed, round_index, *self.participant.encode()])
        return next(index for index in rng.permutation(partner_count).tolist() if index not in used_indices)

    def _take_step(self, action: int, is_pressed: bool) -> None:
        if self._is_saved or self._is_complete:
            return
        self.episode.take_step(action, is_pressed)
        if self.episode.is_finished:
            self._save_episode()

    def _save_episode(self) -> None:
        record = self._create_record()
        self._last_saved_number = self._number
        self._append_history(record, self._partner_index)
        if self._config.writer:
            self._config.writer.append_record(record)

    def _append_history(self, record: EpisodeRecord, partner_index: int) -> None:
        row = self._create_row(record, partner_index)
        self._history.append(PastEpisode(partner_index, record["finished"], row))

    def _create_record(self) -> EpisodeRecord:
        return self.episode.create_record(
            participant=self.participant,
            episode=self._number,
            hidden=self._choices.partner is None,
            clock=self._choices.clock,
        )

    def _create_current_row(self) -> dict[str, Any]:
        return self._create_row(self._create_record(), self._partner_index)

    def _create_row(self, record: EpisodeRecord, partner_index: int) -> dict[str, Any]:
        instructions = self._config.instructions
        if not record["finished"]:
            result = "Unfinished"
        elif record["outcome"] is None:
            result = instructions.failure_text
        else:
            result = instructions.success_template.format(record["outcome"])
        is_hidden = self._config.blind or (record["hidden"] and not record["finished"])
        return {
            "number": record["episode"],
            "partner": "hidden" if is_hidden else self._config.partners[partner_index].name,
            "result": result,
            "outcome": record["outcome"],
            "steps": record["steps"],
            "score": record["score"],
        }

    def _create_partner_hint(self) -> str:
        """Return what a named partner does in self-play. A study gives no hint, which would bias it."""
        template = self._config.instructions.partner_template
        if self._config.is_study or self._choices.partner is None or not template:
            return ""
        outcomes = self.episode.partner.usual_outcomes
        return template.format(" or ".join(outcomes).replace("+", " + ")) if outcomes else ""
