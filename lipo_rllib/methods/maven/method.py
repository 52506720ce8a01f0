"""MAVEN (Mahajan et al., 2019): QMIX whose utilities depend on z. A member is one model with one z."""

from lipo_envs import BatchedEnv, InputError
from lipo_envs.core.space_layout import Layout
from lipo_rllib.config.settings import Settings
from lipo_rllib.methods.maven.objective import QMixObjective
from lipo_rllib.models.policy import Policy
from lipo_rllib.training.collector import RolloutSpec
from lipo_rllib.training.method import Method
from lipo_rllib.training.objective import Objective


class MultiMaven(Method):
    """Independent models with `num_latents` members each."""

    def __init__(self, settings: Settings, env: BatchedEnv) -> None:
        for part in env.layout.action_parts:
            if not part.is_discrete:
                raise InputError(
                    f"method={settings.method} picks the best of a list of actions, so it cannot play the "
                    f"continuous action space {part.space}. Try method=sp-mi"
                )
        super().__init__(settings, env)

    def make_policy(self, layout: Layout) -> Policy:
        return self.create_policy(layout, 1, recall=self.settings.memory_size > 0, greedy=True)

    def create_objective(self, env: BatchedEnv) -> Objective:
        has_masks = env.action_masks is not None
        return QMixObjective(self.policy, self.plan, self.settings, self.group_size(), has_masks)

    def create_rollout_spec(self) -> RolloutSpec:
        return RolloutSpec(records_frame_masks=True, exploration=self.settings.exploration)


class Maven(MultiMaven):
    """One model for the whole population."""

    def group_size(self) -> int:
        return self.settings.population_size
