"""Exported members are compared with the policy's own distribution, over several steps."""

import zipfile
from io import BytesIO
from itertools import product

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from handmade import make_env_source, make_fixed_population, make_random_population

from lipo_envs.core.space_layout import Layout
from lipo_rllib import Population
from lipo_rllib.config.encoder_spec import EncoderSpec
from lipo_rllib.models.distributions import ActionDistribution
from lipo_rllib.models.policy import Policy
from lipo_rllib.populations.torch_export import get_noise_size, get_state_size

IMAGE_AND_VECTOR = Dict(view=Box(0, 255, (16, 20, 3), np.uint8), cue=Discrete(3))
MIXED_LAYOUT = Layout(
    [IMAGE_AND_VECTOR, Box(-1, 1, (2,))], [MultiDiscrete([3, 2], start=[1, 0]), Box(0, 4, (2,))]
)
DISCRETE_LAYOUT = Layout([Box(-1, 1, (3,))] * 3, [Discrete(4)] * 3)
GRID_LAYOUT = Layout(
    [Dict(grid=Box(0, 1, (3, 2, 4)), cue=Discrete(3, start=1)), Box(0, 1, (2, 2))], [Discrete(4)] * 2
)
GRID_ENCODER = EncoderSpec("grid", {"channels": [2]})


def create_population(layout, **options):
    rng = np.random.default_rng(0)
    normalizer = rng.uniform(1, 2, (2, layout.observation_size)).astype(np.float32)
    policy = Policy(layout, [6, 5], 2, options.pop("memory_size", 0), normalizer, **options)
    actors = rng.normal(0, 0.3, (2, sum(policy.actor.sizes))).astype(np.float32)
    if policy.encoder is not None:  # its buffers must be valid
        actors = np.stack([policy.actor.initialize_weights(rng).numpy() for _ in actors])
        actors[:, -sum(policy.actor.sizes[-2:]) :] *= 100
    return Population(policy, torch.from_numpy(actors), make_env_source("unknown:env"), 0)


def assert_matches_member(member, run_model, monkeypatch):
    """Run a batch with a row for each seat beside deterministic agents, and compare each step."""
    policy = member.policy
    layout = policy.layout
    seats = np.arange(layout.num_seats)
    agents = [member.agent(seat, latent=seat % 2, deterministic=True) for seat in seats]
    distributions = []
    get_mode = ActionDistribution.get_mode
    monkeypatch.setattr(
        ActionDistribution, "get_mode", lambda self: distributions.append(self) or get_mode(self)
    )
    rng = np.random.default_rng(0)
    state = np.zeros((len(seats), get_state_size(policy)), np.float32)
    for step in range(4):
        inputs = {
            "observation": np.zeros((len(seats), layout.observation_size), np.float32),
            "seat": seats,
            "latent": seats % 2,
            "action_mask": np.ones((len(seats), layout.mask_size), np.float32),
            "state": state,
            "reward": rng.normal(0, 3, len(seats)).astype(np.float32),
            "noise": np.zeros((len(seats), get_noise_size(layout)), np.float32),
        }
        expected_actions = []
        for seat, agent in enumerate(agents):
            layout.observation_spaces[seat].seed(step)
            observation = layout.observation_spaces[seat].sample()
            layout.write_observation(seat, observation, inputs["observation"][seat])
            mask = inputs["action_mask"][seat, layout.seat_actions[seat].mask_columns]
            mask[step : step + 1] = 0
            info = {"action_mask": mask} if mask.size else None
            expected_actions.append(agent.act(observation, inputs["reward"][seat], info))
        outputs = run_model(inputs)
        state = outputs.get("next_state", state)
        for seat, distribution in enumerate(distributions[-len(seats) :]):
            action = outputs["action"][seat, layout.seat_actions[seat].columns]
            np.testing.assert_allclose(action, np.ravel(expected_actions[seat]), atol=1e-4)
            heads = distribution.heads
            probabilities = torch.cat([head.probs.ravel() for head in heads if hasattr(head, "probs")])
            np.testing.assert_allclose(outputs["probabilities"][seat], probabilities, atol=1e-5)
            if "std" in outputs:  # the Box runs from 0 to 4
                np.testing.assert_allclose(outputs["mean"][seat], 2 * heads[-1].mean.ravel() + 2, atol=1e-4)
                np.testing.assert_allclose(outputs["std"][seat], 2 * heads[-1].std.ravel(), atol=1e-4)


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        *product(
            [MIXED_LAYOUT, DISCRETE_LAYOUT],
            [{}, {"memory_size": 3}, {"memory_size": 3, "recall": True, "greedy": True}],
        ),
        (GRID_LAYOUT, {"encoder_spec": GRID_ENCODER, "memory_size": 3}),
        (DISCRETE_LAYOUT, {"encoder_spec": EncoderSpec("user_encoders:Mlp")}),
        (DISCRETE_LAYOUT, {"encoder_spec": EncoderSpec("user_encoders:PartlyFrozen")}),
        (DISCRETE_LAYOUT, {"encoder_spec": EncoderSpec("user_encoders:Untraceable")}),
    ],
)
def test_a_torch_module_matches_its_member(layout, options, monkeypatch):
    member = create_population(layout, **options)[1]
    module = member.to_torch()

    @torch.no_grad()
    def run_module(inputs):
        outputs = module(**{name: torch.from_numpy(value) for name, value in inputs.items()})
        return {name: value.numpy() for name, value in outputs.items()}

    assert_matches_member(member, run_module, monkeypatch)


def test_normal_noise_samples_the_policy():
    module = make_fixed_population("cmg-toy", [{1: 0.2, 2: 0.1, 4: 0.7}])[0].to_torch()
    noise = torch.randn(4000, 6, generator=torch.Generator().manual_seed(0))
    actions = module(torch.ones(4000, 1), noise=noise)["action"]
    np.testing.assert_allclose(actions.ravel().bincount() / 4000, [0, 0.2, 0.1, 0, 0.7], atol=0.025)


def test_a_mask_in_the_observation_is_obeyed():
    module = make_random_population(make_env_source("games:turns"))[0].to_torch()
    observations = torch.cat([torch.zeros(4, 4), torch.eye(4)], dim=1)  # the cue, then the mask
    assert module(observations)["action"].ravel().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("layout", "encoder_spec"), [(DISCRETE_LAYOUT, None), (GRID_LAYOUT, GRID_ENCODER)], ids=["plain", "grid"]
)
def test_a_saved_torch_module_refers_only_to_torch(layout, encoder_spec):
    module = create_population(layout, memory_size=3, encoder_spec=encoder_spec)[0].to_torch()
    file = BytesIO()
    torch.save(module, file)
    assert b"lipo" not in zipfile.ZipFile(file).read("archive/data.pkl")
    loaded = torch.load(BytesIO(file.getvalue()), weights_only=False)
    observations = torch.ones(2, layout.observation_size)
    torch.testing.assert_close(loaded(observations, seat=1), module(observations, seat=1))


@pytest.mark.parametrize(
    ("layout", "options"),
    [(MIXED_LAYOUT, {"memory_size": 3, "recall": True}), (GRID_LAYOUT, {"encoder_spec": GRID_ENCODER})],
    ids=["recurrent", "grid"],
)
def test_onnx_files_match_their_members_in_onnxruntime(
    layout, options, lipo, run_rejected_command, tmp_path, monkeypatch
):
    population = create_population(layout, **options)
    population.save("run")
    assert "Wrote 2 members to out" in lipo("export", "run", "--out", "out").out
    for index, member in enumerate(population):
        content = (tmp_path / f"out/member_{index}.onnx").read_bytes()
        assert b"lipo_rllib" not in content and b"site-packages" not in content
        session = onnxruntime.InferenceSession(content)
        names = [output.name for output in session.get_outputs()]

        def run_session(inputs, session=session, names=names):
            inputs = {entry.name: inputs[entry.name] for entry in session.get_inputs()}
            first_row = {name: value[:1] for name, value in inputs.items()}
            outputs = session.run(None, inputs)
            np.testing.assert_allclose(session.run(None, first_row)[0], outputs[0][:1], atol=1e-5)
            return dict(zip(names, outputs, strict=True))

        assert_matches_member(member, run_session, monkeypatch)
    assert "out/member_0.onnx exists" in run_rejected_command("export", "run[1]", "--out", "out")
    assert "missing is not a run" in run_rejected_command("export", "missing", "--out", "other")
    assert not (tmp_path / "other").exists()
