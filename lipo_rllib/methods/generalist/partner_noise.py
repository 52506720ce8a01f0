"""Slow and noisy partners: some of their actions are replaced by the no-op or by a random legal action."""

import numpy as np

from lipo_envs import EnvError, InputError
from lipo_envs.core.action_layout import ActionPart
from lipo_envs.core.space_layout import Layout
from lipo_rllib.config.settings import Settings
from lipo_rllib.rollout.env_stepper import EnvStepper
from lipo_rllib.rollout.episode_rng import derive_keys, derive_uniforms
from lipo_rllib.utils.seeding import EpisodeStream


class PartnerNoiseController:
    """Overwrites the actions of every policy but the members, after all other controllers have acted.

    For each episode and seat, the no-op's probability is uniform up to `partner_noop`, and a random action's
    up to `partner_noise`, or is 1 in the share `partner_random` of them. A legal no-op takes precedence, and
    is sampled once for each run of up to `partner_pause` steps. Every number derives from the episode's key
    and the step, so there is no state to save.

    Raises:
        InputError: `noop_action` is missing or not in an action space, or random actions are asked of an
            action space that is not discrete.
    """

    def __init__(self, settings: Settings, layout: Layout) -> None:
        self.member_count = settings.population_size
        self.max_probabilities = np.array([settings.partner_noop, settings.partner_noise])
        self.random_share = settings.partner_random
        self.max_run_length = settings.partner_pause
        self.noop_actions = _encode_noop_actions(settings, layout) if settings.partner_noop else None
        for part in layout.action_parts:
            for name in ("partner_noise", "partner_random"):
                if getattr(settings, name) and not part.is_discrete:
                    raise InputError(f"{name} needs discrete actions, and {part.space} is not discrete")

    def prepare_inference(self, stepper: EnvStepper) -> None:
        """Do nothing: `compute_actions` reads the policy mapping."""

    def reset_episode_state(self, stepper: EnvStepper, env_indices: np.ndarray) -> None:
        """Do nothing: an episode's probabilities derive from its key."""

    def compute_actions(self, stepper: EnvStepper) -> None:
        env = stepper.env
        steps = stepper.step_counts
        fractions = sample_uniforms(stepper, EpisodeStream.NOISE_PROBABILITIES, np.zeros_like(steps), 2)
        uniforms = sample_uniforms(stepper, EpisodeStream.NOISE_STEPS, steps, 2 + env.layout.action_size)
        episode_uniforms = sample_uniforms(stepper, EpisodeStream.NOISE_PROBABILITIES, np.ones_like(steps), 2)
        probabilities = fractions * self.max_probabilities
        probabilities[episode_uniforms[..., 1] < self.random_share, 1] = 1
        if self.max_run_length > 1:
            run_lengths = np.rint(self.max_run_length ** episode_uniforms[:, 0, 0]).astype(np.int64)
            uniforms[..., :1] = sample_uniforms(
                stepper, EpisodeStream.NOISE_RUNS, steps - steps % run_lengths, 1
            )
        is_partner = (stepper.policy_mapping >= self.member_count) & env.acting
        is_replaced = is_partner[..., None] & (uniforms[..., :2] < probabilities)
        for seat, part in enumerate(env.layout.seat_actions):
            actions = stepper.actions[:, seat]
            masks = None if env.action_masks is None else env.action_masks[:, seat]
            is_noop, is_random = is_replaced[:, seat].T
            if is_random.any():
                actions[is_random, part.columns] = sample_legal_actions(
                    part, uniforms[is_random, seat, 2:], None if masks is None else masks[is_random]
                )
            if self.noop_actions is not None:
                noop_action = self.noop_actions[seat]
                if masks is not None:
                    is_noop = is_noop & masks[:, part.get_mask_indices(noop_action)].all(axis=1)
                actions[is_noop, part.columns] = noop_action[part.columns]


def sample_legal_actions(part: ActionPart, uniforms: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """Return `[row, value]` actions of a discrete `part`, each value uniform over its legal choices.

    Args:
        part: The action space.
        uniforms: `[row, value]`, strictly between 0 and 1. Further columns are ignored.
        masks: `[row, choice]` rows of the environment's action masks, or None if all choices are legal.
    """
    is_legal = np.ones((1, sum(part.choices)), bool) if masks is None else masks[:, part.mask_columns]
    choices = []
    for index, flags in enumerate(np.split(is_legal, np.cumsum(part.choices)[:-1], axis=1)):
        legal_counts = flags.cumsum(axis=1)
        choices.append((legal_counts > uniforms[:, [index]] * legal_counts[:, -1:]).argmax(axis=1))
    return np.stack(choices, axis=1) + part.starts


def _encode_noop_actions(settings: Settings, layout: Layout) -> np.ndarray:
    """Return `noop_action` as `[seat, value]`."""
    if settings.noop_action is None:
        raise InputError(
            f"partner_noop={settings.partner_noop} needs noop_action, the action that does nothing in "
            f"{settings.env}, such as noop_action=0"
        )
    actions = np.zeros((layout.num_seats, layout.action_size), layout.action_dtype)
    for seat, row in enumerate(actions):
        try:
            layout.write_action(seat, settings.noop_action, row)
        except EnvError as error:
            raise InputError(f"noop_action={settings.noop_action} is not valid: {error}") from None
    return actions


def sample_uniforms(stepper: EnvStepper, stream: EpisodeStream, steps: np.ndarray, count: int) -> np.ndarray:
    """Return `[env, seat, count]` numbers of `stream`, for the `[env]` steps of the current episodes."""
    env_count, seat_count = stepper.policy_mapping.shape
    keys = derive_keys(stepper.episode_keys, np.full(env_count, int(stream)))
    return derive_uniforms(keys, steps, seat_count * count).reshape(env_count, seat_count, count)
