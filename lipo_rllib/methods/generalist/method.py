"""The generalist: an ego agent that learns a best response to frozen partners. See docs/generalist.md."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from lipo_envs import BatchedEnv, InputError
from lipo_envs.core.space_layout import Layout
from lipo_rllib.config.settings import Settings
from lipo_rllib.methods.generalist.imitation_targets import TeacherController, get_imitation_targets
from lipo_rllib.methods.generalist.partner_noise import PartnerNoiseController
from lipo_rllib.methods.generalist.partner_switching import switch_partners
from lipo_rllib.models.distributions import ActionDistribution
from lipo_rllib.models.policy import Policy
from lipo_rllib.populations.policy_pool import PolicyPool
from lipo_rllib.rollout.controllers import NetworkController
from lipo_rllib.rollout.env_stepper import Arrays, Controller
from lipo_rllib.storage.population_format import Provenance
from lipo_rllib.training.collector import RolloutSpec
from lipo_rllib.training.critics import MAX_PARTNERS
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.matchmaking import Matchmaker
from lipo_rllib.training.method import Method
from lipo_rllib.training.objective import Coefficients, Tensors
from lipo_rllib.training.ppo_objective import PPOObjective
from lipo_rllib.training.return_statistics import ReturnStatistics

GREEDY_PARTNER_EXPLORATION = 0.05  # what the paper's MAVEN partners keep while a generalist trains


class FrozenPartnerMatchmaker(Matchmaker):
    """Members play only with the frozen partners, which are numbered after them."""

    def __init__(self, settings: Settings, partner_count: int) -> None:
        super().__init__(settings, cross_play=True)
        self.partner_count = partner_count

    def allocate_envs(self, seat_count: int) -> EnvAllocation:
        return EnvAllocation(
            self.settings.population_size,
            seat_count,
            self_play_env_count=0,
            rival_pairing_count=-(-self.settings.cross_play_games // seat_count),
            probe_pairing_count=0,
            critic_observed_seat_count=min(seat_count - 1, self.settings.critics_see),
            frozen_partner_count=self.partner_count,
        )

    def compute_partner_weights(self, statistics: ReturnStatistics) -> np.ndarray:
        weights = compute_sampling_weights(
            statistics.get_frozen_partner_returns(), self.settings.partner_sampling
        )
        return np.pad(weights, [(0, 0), (self.settings.population_size, 0)])


class BestResponseObjective(PPOObjective):
    """Maximises the return with every partner, with an optional imitation loss."""

    def compute_advantage_weights(self, coefficients: Coefficients, steps: Tensors) -> Tensor:
        return torch.ones((), dtype=torch.float64, device=steps["rewards"].device)

    def compute_extra_loss(
        self, columns: Tensors, distribution: ActionDistribution, log_probs: Tensor
    ) -> Tensor | float:
        """Partners that follow would teach the agent only to lead. Imitation teaches it to follow."""
        if "imitation_targets" not in columns:
            return 0.0
        target_log_probs = distribution.log_prob(columns["imitation_targets"].mT)
        return -self.settings.imitation * target_log_probs * columns["has_imitation_target"]


class Generalist(Method):
    objective_class = BestResponseObjective

    def __init__(self, settings: Settings, env: BatchedEnv) -> None:
        if not settings.partners:
            raise InputError("method=generalist needs partners, such as partners=[runs/a,runs/b]")
        self.partner_pool = pool = PolicyPool(settings.partners)
        pool.validate_spaces(env.layout, settings.create_env_source().display_name)
        member_count = settings.population_size
        if member_count + len(pool) > MAX_PARTNERS:
            raise InputError(
                f"{len(pool):,} partners are more than the {MAX_PARTNERS - member_count:,} allowed"
            )
        if settings.partner_sampling == "own" and member_count != len(pool):
            raise InputError(
                f"partner_sampling=own trains one member for each partner, so it needs "
                f"population_size={len(pool)}, not {member_count}"
            )
        # A best response is to the partner as it is.
        is_best_response = settings.partner_sampling == "own"
        self.uses_imitation = settings.imitation > 0 and not is_best_response
        has_noise = any((settings.partner_noop, settings.partner_noise, settings.partner_random))
        uses_noise = has_noise and not is_best_response
        self._noise_controllers = [PartnerNoiseController(settings, env.layout)] if uses_noise else []
        self._switches_partners = settings.partner_switch > 0 and not is_best_response
        super().__init__(settings, env)
        self.state = {"partners": np.array([group.compute_fingerprint() for group in pool.groups])}

    def create_matchmaker(self) -> Matchmaker:
        assert self.partner_pool is not None
        return FrozenPartnerMatchmaker(self.settings, len(self.partner_pool))

    def make_policy(self, layout: Layout) -> Policy:
        return self.create_policy(layout, 1, recall=self.settings.memory_size > 0)

    def create_rollout_spec(self) -> RolloutSpec:
        switch = partial(switch_partners, probability=self.settings.partner_switch)
        return RolloutSpec(
            create_partner_controllers=self._create_partner_controllers,
            partner_action_overrides=self._noise_controllers,
            switch_partners=switch if self._switches_partners else None,
            get_step_columns=get_imitation_targets if self.uses_imitation else None,
        )

    def create_provenance(self) -> Provenance:
        assert self.partner_pool is not None
        return Provenance(
            method=self.settings.method,
            partner_fingerprints=self.partner_pool.compute_member_fingerprints(),
            partner_names=tuple(self.partner_pool.names),
            is_paired=self.settings.partner_sampling == "own",
        )

    def set_state(self, state: Arrays) -> None:
        assert self.partner_pool is not None
        stored_fingerprints = state.get("partners", np.zeros(0)).tolist()
        fingerprints = self.state["partners"].tolist()
        if stored_fingerprints != fingerprints:
            changed_names = [
                group.display_name
                for index, group in enumerate(self.partner_pool.groups)
                if stored_fingerprints[index : index + 1] != [fingerprints[index]]
            ]
            raise InputError(
                "the partners have changed since this run began: "
                f"{', '.join(changed_names) or 'some are gone'}. Put them back, or start a new run"
            )

    def _create_partner_controllers(self, env_count: int) -> list[Controller]:
        assert self.partner_pool is not None
        plan = self.plan
        rows_per_partner = plan.env_count * (plan.seat_count - 1) // plan.frozen_partner_count
        controllers = self.partner_pool.create_controllers(
            env_count, rows_per_partner, plan.members, GREEDY_PARTNER_EXPLORATION
        )
        if not self.uses_imitation:
            return controllers
        networks = [controller for controller in controllers if isinstance(controller, NetworkController)]
        return [*controllers, *(TeacherController(controller, plan.members) for controller in networks)]


def compute_sampling_weights(returns: np.ndarray, sampling: str) -> np.ndarray:
    """Return the `[member, partner]` share of environments for each partner, from the returns with them.

    `hardest` is proportional to rank (as in MEP, Zhao et al., 2023), the lowest return ranking highest, so
    that neither the reward scale nor one hopeless partner dominates. A return of NaN counts as the lowest.
    """
    if sampling == "own":
        return np.eye(len(returns))
    weights = np.ones(returns.shape)
    if sampling == "hardest":
        from scipy.stats import rankdata  # half a second, which other runs need not wait

        weights = rankdata(np.nan_to_num(-returns, nan=np.inf), axis=1)
    return weights / weights.sum(axis=1, keepdims=True)
