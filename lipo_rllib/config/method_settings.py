"""The built-in methods: each one's class, by import path, and the settings that only it reads."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from lipo_rllib.config.field_types import (
    AutoSchedule,
    CaseInsensitive,
    Integer,
    Number,
    Schedule,
    SettingsModel,
    Weight,
)


class LipoSettings(SettingsModel):
    grow_from: str | None = None
    """A trained population. Its members come first and stay frozen, and the rest are new."""
    crowding: AutoSchedule = "auto"
    """For sparse rewards: how much less a reward pays when other members earn it in the same way."""
    focus: AutoSchedule = "auto"
    """While `crowding` acts: how much less a member's rarer ways pay. It is scheduled by the member's age."""
    mixed_play: Number = Field(0.5, ge=0, le=1)
    """The share of cross-play environments in which a copy of the member replaces the rival mid-episode."""


class TrajeDiSettings(SettingsModel):
    trajedi_alpha: Weight = 1.0
    """The weight of the divergence between members' trajectories."""
    trajedi_discount: Number = Field(0.1, ge=0, le=1)
    """The kernel's discount. 0 compares single actions, and 1 whole trajectories."""


class MepSettings(SettingsModel):
    mep_alpha: Weight = 0.01
    """The weight of the population's entropy, in units of reward."""


class FcpSettings(SettingsModel):
    num_snapshots: Integer = Field(4, ge=1, le=64)
    """The members that each self-play model contributes."""


class SpecialistSettings(SettingsModel):
    specialist_bonus: Weight = 2.0
    """The reward for a member's own outcome and the cost of another, in ranges of the returns."""


class MavenSettings(SettingsModel):
    exploration: Schedule = {0: 1.0, 100: 0.05}
    """The probability of a random action."""
    replay_size: Integer = Field(1000, ge=1, le=10**7)
    """The sequences in each member's replay buffer."""
    replay_sequence_length: Integer = Field(8, ge=1, le=100_000)
    """The steps in a sequence, if `rollout_fragment_length` is no smaller."""
    replay_batch_size: Integer = Field(128, ge=1, le=10**6)
    """Each member's sequences in a gradient step."""
    target_update_interval: Integer = Field(25, ge=1, le=10**6)
    """The gradient steps between copies to the target networks."""
    centre_utilities: bool = False
    """Subtract the mean over actions from each utility, which leaves state values to the mixer."""


class LagrangianBrDivSettings(SettingsModel):
    lagrange_margin: Number = Field(0.1, ge=0, le=10**9)
    """By how much each self-play return must exceed the member's cross-play returns, in units of return."""
    lagrange_lr: Weight = 0.01
    """The multipliers' step in an iteration, for each unit of return by which a margin is missed."""


class ComediSettings(SettingsModel):
    comedi_beta: Weight = 0.5
    """The weight of the mixed-play return. Unless it is 0, half of `cross_play_games` are for mixed play."""


class HspSettings(SettingsModel):
    event_weights: dict[str, Annotated[list[Number], Field(min_length=1)]] = {}
    """The hidden-reward weights to try, over the environment's own: `{stay: [-0.1, 0], task: [1]}`."""
    candidates_per_member: Integer = Field(2, ge=1, le=256)
    """The candidates that are trained for each one that is selected. They share its environments."""
    candidate_selection: Annotated[Literal["l1", "br-div"], CaseInsensitive] = "l1"
    """`l1` (HSP's greedy distance) or `br-div` (ZSC-Eval's determinant), over the responses' event counts."""
    min_candidate_return: Number = 0.1
    """A candidate whose return with its response is no higher is selected only if too few are."""


class GeneralistSettings(SettingsModel):
    partners: list[str] = []
    """The frozen partners, each `RUN`, `RUN@ITERATION`, `RUN@all` or `module:Class`."""
    partner_sampling: Annotated[Literal["even", "hardest", "own"], CaseInsensitive] = "even"
    """`even`, `hardest` (more environments where the return is lowest) or `own` (a member for each)."""
    imitation: Weight = 0.0
    """The weight of a loss towards the action that the partner would take in the generalist's seat."""
    partner_noop: Number = Field(0.0, ge=0, le=1)
    """Slow partners. For each episode, the probability of `noop_action` at a step is uniform up to this."""
    partner_pause: Integer = Field(1, ge=1, le=100_000)
    """No-ops come in runs. For each episode, the length of a run is log-uniform from 1 up to this."""
    partner_noise: Number = Field(0.0, ge=0, le=1)
    """Noisy partners. As `partner_noop`, for a random legal action, in a discrete action space."""
    partner_random: Number = Field(0.0, ge=0, le=1)
    """The share of episodes in which all of the partner's actions are random, as an untrained one's are."""
    partner_switch: Number = Field(0.0, ge=0, le=1)
    """The probability, before each rollout fragment, that another partner takes over in mid-episode."""
    noop_action: Integer | list[Number] | None = None
    """The action that does nothing. The presets of `overcooked-ai` and `foraging` give theirs."""


class MethodEntry(NamedTuple):
    import_path: str
    settings_class: type[SettingsModel] = SettingsModel
    #: The setting that says how many members each of several independent models contributes, if any does.
    members_per_model_setting: str | None = None


_PACKAGE = "lipo_rllib.methods"
#: Each method's preset is `presets/methods/NAME.yaml`.
METHOD_REGISTRY = {
    "lipo": MethodEntry(f"{_PACKAGE}.lipo.method:Lipo", LipoSettings),
    "lipo-paper": MethodEntry(f"{_PACKAGE}.lipo.paper_method:LipoPaper"),
    "multi-sp": MethodEntry(f"{_PACKAGE}:Method"),
    "sp-mi": MethodEntry(f"{_PACKAGE}.sp_mi:SpMi"),
    "multi-sp-mi": MethodEntry(f"{_PACKAGE}.sp_mi:MultiSpMi", SettingsModel, "num_latents"),
    "trajedi": MethodEntry(f"{_PACKAGE}.trajedi.method:TrajeDi", TrajeDiSettings),
    "maven": MethodEntry(f"{_PACKAGE}.maven.method:Maven", MavenSettings),
    "multi-maven": MethodEntry(f"{_PACKAGE}.maven.method:MultiMaven", MavenSettings, "num_latents"),
    "specialists": MethodEntry(f"{_PACKAGE}.specialists:Specialists", SpecialistSettings),
    "fcp": MethodEntry(f"{_PACKAGE}.fcp:Fcp", FcpSettings, "num_snapshots"),
    "mep": MethodEntry(f"{_PACKAGE}.mep:Mep", MepSettings),
    "generalist": MethodEntry(f"{_PACKAGE}.generalist.method:Generalist", GeneralistSettings),
    "brdiv": MethodEntry(f"{_PACKAGE}.brdiv:BrDiv"),
    "l-brdiv": MethodEntry(f"{_PACKAGE}.brdiv:LagrangianBrDiv", LagrangianBrDivSettings),
    "comedi": MethodEntry(f"{_PACKAGE}.comedi.method:Comedi", ComediSettings),
    "hsp": MethodEntry(f"{_PACKAGE}.hsp.method:Hsp", HspSettings),
}
