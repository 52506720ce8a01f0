"""Reads and writes a population directory: population.json, which is a `Manifest`, and its weights files.

A weights file is `members-ITERATION-HASH.safetensors`, named by the iteration, padded to six digits, and the
first eight digits of its checksum. Its tensors are float32, with the member axis first. A layer has a
`.weight` of `[member, outputs, inputs]` and a `.bias` of `[member, outputs, 1]`.

    encoder.S.NAME  A parameter or buffer of the encoder of distinct observation space S. Its features replace
                    the images', and `hidden0` then reads no other observed value.
    imageI.L        Convolution L of image I, then ReLU. Its weight has two more axes, for the kernel.
    hiddenL         Layer L, then ReLU. The first reads the flat observation without its images (or only its
                    `informative_columns`), the one-hot seat, the one-hot z, with `recall` the last action
                    (one-hot if discrete) and sign(r) * log(1 + |r|), and the images' features.
    gru_input,      A GRU on the last hidden layer, if `memory_size` is positive. Each has 3 * `memory_size`
    gru_state       outputs.
    output          Reads the last hidden layer and the GRU. Gives logits, or a Box's means and then values x,
                    whose standard deviations are 0.05 + 1.1 * sigmoid(x). A bounded Box spans -1 to 1 here.
    standardiser    `[2, observation value]`, for all members: what to subtract from a seat's own values, and
                    then divide them by. Absent for built-in environments, except in a clone.

The format holds no code, so a subclass of `Policy` cannot be saved. A manifest above MAX_MANIFEST_BYTES, and
weights above 1 / LOAD_MEMORY_FACTOR of the free memory, are rejected before they are read.
"""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

import numpy as np
import safetensors.torch
import torch
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from lipo_envs import InputError
from lipo_envs.core.space_layout import MAX_SEATS, Layout
from lipo_envs.source import EnvSource
from lipo_rllib.config.encoder_spec import EncoderSpec
from lipo_rllib.models.policy import Policy
from lipo_rllib.storage.space_serialization import deserialize_spaces, serialize_space
from lipo_rllib.storage.trust import is_encoder_trusted
from lipo_rllib.utils.atomic_write import write_atomically
from lipo_rllib.utils.secrets import contains_secret, redact_secrets, redact_text
from lipo_rllib.utils.system_resources import get_available_memory
from lipo_rllib.utils.validation_errors import format_validation_error

FORMAT_VERSION = 4
MANIFEST = "population.json"
NORMALIZER_TENSOR = "standardiser"
MAX_SNAPSHOT_COUNT = 5
MAX_MANIFEST_BYTES = 2**28
MAX_HEADER_BYTES = 2**20
#: Loading holds the file's bytes, its tensors and the packed actors.
LOAD_MEMORY_FACTOR = 3
#: What Gymnasium, NumPy and safetensors raise for malformed input.
PARSE_ERRORS = (
    ValueError,
    TypeError,
    LookupError,
    AssertionError,
    OverflowError,
    RecursionError,
    safetensors.SafetensorError,
)

TensorShapes = dict[str, tuple[int, ...]]
StringTuple = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: tuple(value) if isinstance(value, list) else value)
]


class WeightsFile(BaseModel):
    """The members after one iteration."""

    iteration: int = Field(ge=0, lt=2**63)
    sha256: str = Field(pattern="^[0-9a-f]{64}$")

    @property
    def name(self) -> str:
        return f"members-{self.iteration:06}-{self.sha256[:8]}.safetensors"


class Provenance(BaseModel):
    """How the members were trained. The defaults mean unknown, as in formats 1 and 2."""

    model_config = ConfigDict(frozen=True)

    method: str | None = None
    #: For each frozen partner: its entry of `PolicyPool.compute_member_fingerprints`, and its name.
    partner_fingerprints: StringTuple = ()
    partner_names: StringTuple = ()
    #: Whether member i was trained with partner i alone, as its best response.
    is_paired: bool = False
    #: The iteration at which training was to end.
    planned_iterations: int | None = None


UNKNOWN_PROVENANCE = Provenance()


class PolicyArchitecture(BaseModel):
    """The keys of population.json that determine a `Policy`, apart from its observation normalizer.

    Attributes:
        observation_spaces: One Gymnasium space for each seat. A Box's bounds are flat, or one number for all.
            Infinity is "inf".
        action_spaces: In the same form.
        recall: Whether members read their last action and the reward since.
        greedy: Whether their outputs are action values, of which they take the best.
        informative_columns: The ascending columns of the flat observation that are read, or null for all.
    """

    observation_spaces: list[dict[str, Any]] = Field(max_length=MAX_SEATS)
    action_spaces: list[dict[str, Any]] = Field(max_length=MAX_SEATS)
    hidden_sizes: list[Annotated[int, Field(ge=1)]] = Field(min_length=1, max_length=16)
    memory_size: int = Field(ge=0)
    num_latents: int = Field(ge=1, le=256)
    recall: bool = False  # format 1 has neither
    greedy: bool = False
    encoder: str | None = None  # formats 1 and 2 have none
    encoder_config: dict[str, Any] = {}
    informative_columns: list[int] | None = None  # formats 1 to 3 have none

    @property
    def encoder_spec(self) -> EncoderSpec | None:
        return None if self.encoder is None else EncoderSpec(self.encoder, self.encoder_config)

    @staticmethod
    def from_policy(policy: Policy) -> "PolicyArchitecture":
        columns = policy.layout.informative_columns
        return PolicyArchitecture(
            observation_spaces=[serialize_space(space) for space in policy.layout.observation_spaces],
            action_spaces=[serialize_space(space) for space in policy.layout.action_spaces],
            hidden_sizes=list(policy.hidden_sizes),
            memory_size=policy.memory_size,
            num_latents=policy.num_latents,
            recall=bool(policy.previous_step_size),
            greedy=policy.greedy,
            encoder=policy.encoder_spec.name if policy.encoder_spec else None,
            encoder_config=policy.encoder_spec.config if policy.encoder_spec else {},
            informative_columns=None if columns is None else list(columns),
        )

    def build_policy(self) -> Policy:
        """Return the policy, without an observation normalizer. This imports `encoder`, trusted or not."""
        if len(self.observation_spaces) != len(self.action_spaces):
            raise ValueError(f"{MANIFEST} needs one observation space and one action space for each seat")
        layout = Layout(deserialize_spaces(self.observation_spaces), deserialize_spaces(self.action_spaces))
        if self.informative_columns is not None:
            layout.informative_columns = tuple(self.informative_columns)
        return Policy(
            layout,
            self.hidden_sizes,
            self.num_latents,
            self.memory_size,
            recall=self.recall,
            greedy=self.greedy,
            encoder_spec=self.encoder_spec,
        )


class Manifest(PolicyArchitecture):
    """The content of population.json. A key with the name of a setting has its value in training.

    Attributes:
        built_in: Whether `env` meant the built-in environment.
        omitted_options: The names of the options that were left out of `env_config`.
        weights: The file of the latest members.
        snapshots: The files of the snapshots, oldest first.
    """

    format_version: int = Field(ge=1)
    env: str
    built_in: bool
    env_config: dict[str, Any]
    omitted_options: list[str]
    wrappers: list[Any]
    population_size: int = Field(ge=1)
    provenance: Provenance = UNKNOWN_PROVENANCE
    weights: WeightsFile
    snapshots: list[WeightsFile]


def find_population_directory(path: Path) -> Path:
    """Return `path` if it is a population directory, or the one inside it if it is a run directory."""
    for directory in (path, path / "population"):
        if (directory / MANIFEST).is_file():
            return directory
    cause = f"it holds no {MANIFEST} or population/{MANIFEST}" if path.exists() else "it does not exist"
    raise InputError(f"{path} is not a run or population directory: {cause}")


def read_manifest(directory: Path) -> Manifest:
    """Parse population.json. Raises InputError if it is corrupt or has a newer format version."""
    path = directory / MANIFEST
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise _create_corruption_error(directory, f"{MANIFEST} has more than {MAX_MANIFEST_BYTES:,} bytes")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise _create_corruption_error(directory, f"{MANIFEST} is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise _create_corruption_error(directory, f"{MANIFEST} is not a JSON object")
    version = content.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"the population in {directory} has format version {version}, which is newer than this "
            f"lipo-rllib reads ({FORMAT_VERSION}). Upgrade lipo-rllib"
        )
    try:
        return Manifest.model_validate(content, strict=True)
    except ValidationError as error:
        raise _create_corruption_error(directory, f"{MANIFEST}: {format_validation_error(error)}") from None


def read_members(directory: Path, manifest: Manifest, file: WeightsFile) -> tuple[Policy, torch.Tensor]:
    """Return the policy and the `[member, parameter]` actors in `file`.

    Raises:
        InputError: The file is corrupt, or too large for the available memory. Its size and its header are
            checked before any weights are read.
    """
    path = directory / file.name
    if not path.is_file():
        raise _create_corruption_error(directory, f"{file.name} is missing")
    validate_weights_size(directory, manifest, file, path.stat().st_size)
    policy = _build_stored_policy(directory, manifest)
    with _report_corruption(directory, manifest.encoder):
        _validate_header(path, _get_tensor_shapes(manifest, policy))
        tensors = _read_tensors(path, file.sha256)
    if NORMALIZER_TENSOR in tensors:
        policy.observation_normalizer = tensors[NORMALIZER_TENSOR].numpy()
    return policy, policy.actor.pack_weights(tensors)


def validate_weights_size(directory: Path, manifest: Manifest, file: WeightsFile, byte_count: int) -> None:
    """Raise InputError if `byte_count` is more than `manifest` accounts for, or than memory allows."""
    shapes = _get_tensor_shapes(manifest, _build_stored_policy(directory, manifest))
    max_byte_count = MAX_HEADER_BYTES + 4 * sum(map(math.prod, shapes.values()))
    if byte_count > max_byte_count:
        raise _create_corruption_error(
            directory,
            f"{file.name} has {byte_count:,} bytes, and the networks that {MANIFEST} describes "
            f"take at most {max_byte_count:,}",
            manifest.encoder,
        )
    available_bytes = get_available_memory()
    if LOAD_MEMORY_FACTOR * byte_count > available_bytes:
        raise InputError(
            f"loading the population in {directory} needs more memory: "
            f"{LOAD_MEMORY_FACTOR * byte_count:,} bytes, and {available_bytes:,} are free"
        )


def _build_stored_policy(directory: Path, manifest: Manifest) -> Policy:
    """Raises InputError, before importing anything, if the manifest names an encoder that is not trusted."""
    spec = manifest.encoder_spec
    if spec is not None and not is_encoder_trusted(spec):
        raise InputError(
            f"the population in {directory} needs the encoder {spec.name!r}, which this account has not used "
            "with these options, so it is not trusted to import code. If you trust that module and the "
            f"encoder_config in {MANIFEST}, name it once in Python: Population.load(PATH, encoder=NAME)"
        )
    with _report_corruption(directory, manifest.encoder):
        return manifest.build_policy()


def _get_tensor_shapes(manifest: Manifest, policy: Policy) -> TensorShapes:
    """Return the shapes in a weights file, with that of the normalizer, which is optional."""
    shapes = {name: (manifest.population_size, *shape) for name, shape in policy.actor.shapes.items()}
    return shapes | {NORMALIZER_TENSOR: (2, policy.layout.observation_size)}


def _validate_header(path: Path, expected_shapes: TensorShapes) -> None:
    with safetensors.safe_open(path, "numpy") as file:
        slices = {name: file.get_slice(name) for name in list(file.keys())}
        shapes = {name: tuple(tensor.get_shape()) for name, tensor in slices.items()}
        dtypes = {tensor.get_dtype() for tensor in slices.values()}
    shapes.setdefault(NORMALIZER_TENSOR, expected_shapes[NORMALIZER_TENSOR])
    if shapes != expected_shapes:
        raise ValueError(f"{path.name} does not hold the networks that {MANIFEST} describes")
    if dtypes != {"F32"}:
        raise ValueError(f"{path.name} holds weights that are not float32")


def _read_tensors(path: Path, sha256: str) -> dict[str, torch.Tensor]:
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != sha256:
        raise ValueError(f"{path.name} does not match its checksum")
    tensors = safetensors.torch.load(content)
    _validate_values(tensors)
    return tensors


def _validate_values(tensors: dict[str, torch.Tensor]) -> None:
    for name, tensor in tensors.items():
        if tensor.dtype != torch.float32 or not tensor.isfinite().all():
            raise InputError(f"the tensor {name!r} has values that are not finite float32")
    if NORMALIZER_TENSOR in tensors and (tensors[NORMALIZER_TENSOR][1] <= 0).any():
        raise InputError("the observation normalizer has scales that are not positive")


def validate_encoder_config(spec: EncoderSpec) -> None:
    """Raise InputError if an option is private. Loading needs every option, so none can be left out."""
    for name, value in spec.config.items():
        if not _is_portable(value) or contains_secret(name, value):
            raise InputError(
                f"encoder_config.{name} is saved in {MANIFEST}, so it cannot be a credential or an absolute "
                "path. Give a relative path, or have the encoder read an environment variable"
            )


def validate_policy_round_trip(policy: Policy) -> None:
    """Check that loading a saved population would rebuild `policy`.

    Loading can only build a plain `Policy` from a `PolicyArchitecture`.

    Raises:
        InputError: `policy`, its actor or its action codec is a subclass, or was changed after construction.
            Or its `encoder_config` holds a value that must not be published.
    """
    if policy.encoder_spec is not None:
        validate_encoder_config(policy.encoder_spec)
    try:
        restored = PolicyArchitecture.from_policy(policy).build_policy()
    except ValidationError as error:
        raise InputError(f"the policy cannot be saved: {format_validation_error(error)}") from None
    for name, component, restored_component in (
        ("policy", policy, restored),
        ("policy.actor", policy.actor, restored.actor),
        ("policy.codec", policy.codec, restored.codec),
    ):
        difference = _describe_difference(name, component, restored_component)
        if difference:
            raise InputError(
                f"the members cannot be saved, because they would act differently once loaded: {difference}. "
                "Use an unmodified Policy"
            )


def _describe_difference(name: str, component: Any, restored: Any) -> str | None:
    """Compare two objects' classes, and those of their public attributes that are functions or data."""
    if type(component) is not type(restored):
        return f"{name} is a {type(component).__name__}, and is loaded as a {type(restored).__name__}"
    for attribute, value in vars(component).items():
        is_saved_separately = attribute in ("actor", "codec", "fused_mlp", "layout", "observation_normalizer")
        if is_saved_separately or attribute.startswith("_") or attribute == "gains":  # gains only initialize
            continue
        restored_value = getattr(restored, attribute, value)  # an extra attribute has no effect
        if isinstance(value, np.ndarray | torch.Tensor):
            is_equal = np.array_equal(torch.as_tensor(value).cpu(), restored_value)
        else:
            is_equal = value == restored_value
        if not is_equal:
            return f"{name}.{attribute} was replaced"
    return None


def write_population(
    directory: Path,
    policy: Policy,
    actors: torch.Tensor,
    source: EnvSource,
    iteration: int,
    snapshot: bool,
    *,
    trusted: bool = True,
    omitted_options: Sequence[str] = (),
    provenance: Provenance = UNKNOWN_PROVENANCE,
) -> None:
    """Write the members, over an earlier state of the same population if there is one.

    The weights get a new file name and the manifest is replaced last, so the directory is always valid.
    Credentials, absolute paths and values that are not JSON are left out of the manifest.

    Args:
        actors: `[member, parameter]` weights.
        snapshot: Whether these weights are kept when later ones are written.
        trusted: `Population.trusted`.
        omitted_options: The options that `source` already lacks, because it was loaded without them.

    Raises:
        InputError: The members could not be loaded as they are. Nothing is written.
    """
    validate_policy_round_trip(policy)
    tensors = {name: tensor.clone() for name, tensor in policy.actor.unpack_weights(actors).items()}
    if policy.observation_normalizer is not None:
        tensors[NORMALIZER_TENSOR] = torch.tensor(policy.observation_normalizer)
    _validate_values(tensors)
    content = safetensors.torch.save({name: tensor.contiguous() for name, tensor in tensors.items()})
    weights = WeightsFile(iteration=iteration, sha256=hashlib.sha256(content).hexdigest())

    snapshots = read_manifest(directory).snapshots if (directory / MANIFEST).exists() else []
    snapshots = [file for file in snapshots if file.iteration < iteration]
    if snapshot:
        snapshots.append(weights)
    options = {
        name: value
        for name, value in source.options.items()
        if _is_portable(value) and not contains_secret(name, value)
    }
    partner_names = tuple(map(_remove_location, provenance.partner_names))
    manifest = Manifest(
        **dict(PolicyArchitecture.from_policy(policy)),
        format_version=FORMAT_VERSION,
        env=source.name,
        built_in=trusted and source.is_built_in,
        env_config=options,
        omitted_options=[*omitted_options, *(name for name in source.options if name not in options)],
        wrappers=redact_secrets(source.wrappers),
        population_size=len(actors),
        provenance=provenance.model_copy(update={"partner_names": partner_names}),
        weights=weights,
        snapshots=snapshots[-MAX_SNAPSHOT_COUNT:],
    )

    directory.mkdir(parents=True, exist_ok=True)
    write_atomically(directory / weights.name, content)
    write_atomically(directory / MANIFEST, manifest.model_dump_json(indent=1).encode())
    referenced_names = {file.name for file in (weights, *manifest.snapshots)}
    for path in directory.glob("members-*.safetensors*"):
        if path.name not in referenced_names:
            path.unlink()


def _is_portable(value: Any) -> bool:
    """Return whether `value` is plain JSON, with no absolute path in it."""
    if isinstance(value, str):
        return not PureWindowsPath(value).root
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_portable([key, item]) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_portable, value))
    return value is None or (isinstance(value, int | float) and abs(value) < math.inf)


def _remove_location(partner_name: str) -> str:
    """Return `partner_name` without credentials, and an absolute path or a URI as its last component."""
    if "://" in partner_name or not _is_portable(partner_name):
        partner_name = PureWindowsPath(partner_name.partition("?")[0]).name
    return redact_text(partner_name)


@contextmanager
def _report_corruption(directory: Path, encoder: str | None) -> Iterator[None]:
    try:
        yield
    except PARSE_ERRORS as error:
        raise _create_corruption_error(directory, str(error), encoder) from None


def _create_corruption_error(directory: Path, cause: str, encoder: str | None = None) -> InputError:
    if encoder is not None:
        return InputError(
            f"the population in {directory} is corrupt, or its encoder {encoder!r} is missing or has "
            f"changed: {cause}"
        )
    return InputError(f"the population in {directory} is corrupt: {cause}")
