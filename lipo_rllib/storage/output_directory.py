"""The directory that a command writes to: a local one, or a file store with a local working copy."""

import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, Self

from filelock import FileLock, Timeout

from lipo_envs import InputError
from lipo_rllib.config.yaml_io import format_yaml, read_settings
from lipo_rllib.storage.file_stores import (
    LEASE_FILE_NAME,
    ArrowFileStore,
    FileStore,
    acquire_lease,
    redact_password,
)
from lipo_rllib.storage.generated_files import (
    LOCK_FILE,
    MANIFEST_FILE,
    GeneratedFileManifest,
    migrate_directory,
    parse_manifest,
)
from lipo_rllib.storage.retrying_store import RetryingFileStore
from lipo_rllib.utils.atomic_write import PARTIAL, write_atomically

#: Each file is uploaded after those that it refers to, so an interrupted upload leaves a valid run. A file
#: has the rank of the first pattern that it matches. Deletions follow all uploads.
UPLOAD_ORDER = (
    LOCK_FILE,
    "config.yaml",
    "fingerprint.json",
    "result.json",
    "checkpoints/*",
    "members-*",
    "population.json",
    "*",
)
MAX_NAME_LENGTH = 100


class OutputDirectory:
    """The output of a run, a sweep or a study. All work is done in the local directory `path`.

    With a `store`, `path` is a working copy of the files under `prefix` there, which `download_files` and
    `upload_changes` synchronise. `display_name` is how messages name the directory.
    """

    #: What messages call the contents.
    KIND: ClassVar[str] = "output"
    #: The file that holds the settings of the command that wrote the directory.
    CONFIG_FILE: ClassVar[str] = "config.yaml"
    #: The small files that describe the contents and their progress.
    METADATA_FILES: ClassVar[Sequence[str]] = ()

    def __init__(
        self, path: Path, display_name: str | None = None, store: FileStore | None = None, prefix: str = ""
    ) -> None:
        self.path = path
        self.display_name = display_name or str(path)
        self.store = store
        self.prefix = prefix
        #: Deletes a working copy at once, for a process that may exit without garbage collection.
        self.close: Callable[[], object] = lambda: None
        self._stored_names: set[str] = set()
        self._synchronised_signatures: dict[str, tuple[int, int]] = {}
        self._default_name: str | None = None
        self._validate_lease: Callable[[], None] | None = None

    @classmethod
    def from_uri(cls, location: str) -> Self:
        """Open the directory at a path or a URI, which need not exist."""
        if not location:
            raise InputError("the directory's name is empty")
        if "://" not in location:
            return cls(_get_base_path() / Path(location).expanduser())
        store = ArrowFileStore(location)
        if store.local_path:
            return cls(store.local_path)
        directory = cls.create_working_copy(store, redact_password(location))
        directory.download_files(cls.METADATA_FILES)
        return directory

    @classmethod
    def from_argument(cls, location: str | None, default_name: str) -> Self:
        """Open the directory that `--out` names. Without one, choose the first unused `runs/NAME[-N]`."""
        if location is not None:
            return cls.from_uri(location)
        directory = cls(_find_unused_path(default_name))
        directory._default_name = default_name
        return directory

    @classmethod
    def create_working_copy(cls, store: FileStore, display_name: str, prefix: str = "") -> Self:
        """Create an empty working copy that lives as long as the object, with the name that W&B shows."""
        parent = tempfile.mkdtemp(prefix="lipo-")
        name = _sanitize_name(display_name.partition("?")[0].rstrip("/").rpartition("/")[2])
        if not isinstance(store, RetryingFileStore):
            store = RetryingFileStore(store)
        directory = cls(Path(parent, name), display_name, store, prefix)
        directory.close = weakref.finalize(directory, shutil.rmtree, parent, ignore_errors=True)
        return directory

    def create_directory(self) -> None:
        """Create `path`. If another process has taken a default name meanwhile, take the next one."""
        while self._default_name is not None:
            self.path = _find_unused_path(self._default_name)
            self.display_name = str(self.path)
            with suppress(FileExistsError):
                self.path.mkdir(parents=True)
                self._default_name = None
        self.path.mkdir(parents=True, exist_ok=True)

    def get_display_path(self, name: str) -> str:
        """Return the path or URI by which messages refer to the file `name`."""
        if "://" not in self.display_name:
            return f"{self.display_name.rstrip('/')}/{name}"
        base, separator, query = self.display_name.partition("?")
        return f"{base.rstrip('/')}/{name}{separator}{query}"

    def list_files(self, subdirectory: str = "") -> set[str]:
        """Return the names of the files directly in `subdirectory`, as of the last download from a store."""
        parent = PurePosixPath(subdirectory)
        local_names = {str(parent / path.name) for path in (self.path / parent).glob("*") if path.is_file()}
        return local_names | {name for name in self._stored_names if PurePosixPath(name).parent == parent}

    def validate_unused(self) -> None:
        """Raise InputError unless the directory is empty, apart from what an interrupted start leaves."""
        names = set(self._stored_names)
        if self.path.exists():
            names |= {path.name for path in self.path.iterdir()}
        startup_names = {LOCK_FILE, MANIFEST_FILE, self.CONFIG_FILE, "fingerprint.json"}
        if names and not (
            LOCK_FILE in names and {name.removesuffix(PARTIAL) for name in names} <= startup_names
        ):
            raise InputError(
                f"{self.display_name} is not empty and holds no {self.KIND}. Choose another --out"
            )

    @contextmanager
    def acquire_lock(self, patterns: Sequence[str] = ("*",)) -> Iterator[None]:
        """Exclude other processes, and download the files that match `patterns`.

        A directory with a `prefix` is a trial's, and its sweep holds the store's lease.

        Raises:
            InputError: If another process holds the lock.
        """
        self.create_directory()
        with ExitStack() as stack:
            if self.store is not None and not self.prefix:
                self._validate_lease = stack.enter_context(acquire_lease(self.store, self.display_name))
                stack.callback(setattr, self, "_validate_lease", None)
            self.download_files(patterns)
            try:
                stack.enter_context(FileLock(self.path / LOCK_FILE).acquire(timeout=0))
            except Timeout:
                raise InputError(f"another process is using {self.display_name}") from None
            yield

    def download_files(self, patterns: Sequence[str]) -> None:
        """Download the stored files whose names end in one of the glob `patterns`."""
        if self.store is None:
            return
        self._refresh_stored_names(self.store)
        for name in self._stored_names:
            if any(map(PurePosixPath(name).match, patterns)):
                path = self.path / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(self.store.read(self.prefix + name))
                self._synchronised_signatures[name] = _get_file_signature(path)

    def upload_changes(self) -> None:
        """Upload the changed files in UPLOAD_ORDER, and then delete from the store those deleted here."""
        if self.store is None:
            return
        if self._validate_lease:
            self._validate_lease()
        paths = {
            path.relative_to(self.path).as_posix(): path
            for path in self.path.rglob("*")
            if path.is_file() and not path.is_symlink()
        }
        for name in sorted(paths, key=_get_upload_rank):
            with suppress(FileNotFoundError):  # W&B deletes its temporary files concurrently
                signature = _get_file_signature(paths[name])
                if signature != self._synchronised_signatures.get(name):
                    self.store.write(self.prefix + name, paths[name].read_bytes())
                    self._synchronised_signatures[name] = signature
        for name in self._synchronised_signatures.keys() - paths.keys():
            self.store.delete(self.prefix + name)
            del self._synchronised_signatures[name]

    def delete_subdirectory(self, name: str) -> None:
        """Delete the subdirectory `name` with all its files, locally and in the store."""
        shutil.rmtree(self.path / name, ignore_errors=True)
        if self.store is not None:
            for stored_name in self.store.list_names(f"{self.prefix}{name}/"):
                self.store.delete(stored_name)

    def read_config(self) -> dict[str, Any]:
        """Return the contents of CONFIG_FILE, or an empty dict if there is none."""
        path = self.path / self.CONFIG_FILE
        return read_settings(path) if path.is_file() else {}

    def validate_config(self, config: dict[str, Any]) -> None:
        """Raise InputError if writing `config` would replace a CONFIG_FILE that the user wrote or edited."""
        if self.read_config() != config:
            self.validate_replaceable([self.CONFIG_FILE])

    def write_config(self, config: dict[str, Any]) -> None:
        """Write CONFIG_FILE. A file that already holds `config` is left as it is, with its comments."""
        if self.read_config() != config:
            self.write_file(self.CONFIG_FILE, format_yaml(config).encode())

    def is_tracked(self, name: str) -> bool:
        """Return whether lipo has written a file of this name here, even if it was edited since."""
        return name in self._read_manifest().files

    def validate_replaceable(self, names: Iterable[str]) -> None:
        """Raise InputError if one of these files exists, and its content is not what lipo wrote."""
        manifest = self._read_manifest()
        for name in names:
            self._read_replaceable_file(name, manifest)

    def write_file(self, name: str, content: bytes) -> str:
        """Write a generated file, such as a report. It needs no lock, and reaches a store at once.

        Returns:
            The file's display path.

        Raises:
            InputError: If the file exists, and its content is not what lipo wrote.
        """
        manifest = self._read_manifest()
        previous_content = self._read_replaceable_file(name, manifest)
        if content != previous_content:
            manifest.record_contents(name, previous_content, content)
            self.replace_file(MANIFEST_FILE, manifest.model_dump_json(indent=1).encode())
            self.replace_file(name, content)
        return self.get_display_path(name)

    def replace_file(self, name: str, content: bytes) -> None:
        """Write a file here and in the store, unconditionally. For content that includes the previous one."""
        path = self.path / name
        if self.store is not None:
            if self._validate_lease:
                self._validate_lease()
            self.store.write(self.prefix + name, content)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
        self._synchronised_signatures[name] = _get_file_signature(path)

    def _read_file(self, name: str) -> bytes:
        """Read from the store if there is one, since another process may have written there."""
        if self.store is not None:
            return self.store.read(self.prefix + name)
        return (self.path / name).read_bytes()

    def _read_replaceable_file(self, name: str, manifest: GeneratedFileManifest) -> bytes | None:
        try:
            content = self._read_file(name)
        except FileNotFoundError:
            return None
        if not manifest.matches_content(name, content):
            cause = "was edited after lipo wrote it" if name in manifest.files else "was not written by lipo"
            raise InputError(
                f"{self.get_display_path(name)} {cause}, and would be replaced. Move it or delete it"
            )
        return content

    def _read_manifest(self) -> GeneratedFileManifest:
        with suppress(FileNotFoundError):
            return parse_manifest(self._read_file(MANIFEST_FILE), self.get_display_path(MANIFEST_FILE))
        if self.store is not None:
            self._refresh_stored_names(self.store)
        return migrate_directory(self.list_files() | self.list_files("figures"), self._read_file)

    def _refresh_stored_names(self, store: FileStore) -> None:
        names = {name.removeprefix(self.prefix) for name in store.list_names(self.prefix)}
        self._stored_names = {
            name for name in names if name != LEASE_FILE_NAME and ".." not in name.split("/")
        }


def _get_upload_rank(name: str) -> tuple[int, str]:
    matches = [PurePosixPath(name).match(pattern) for pattern in UPLOAD_ORDER]
    return matches.index(True), name


def _find_unused_path(name: str) -> Path:
    name = _sanitize_name(name)
    paths = (_get_base_path() / "runs" / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in paths if not path.exists(follow_symlinks=False))


def _sanitize_name(name: str) -> str:
    return re.sub(r"[^\w.,=-]+", "-", name).strip(".")[:MAX_NAME_LENGTH] or "run"


def _get_file_signature(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size


def _get_base_path() -> Path:
    """Return the base of relative paths. Ray deletes a job's working directory, so a job uses Tune's."""
    return Path.home() / "ray_results" if Path.cwd().parent.name == "working_dir_files" else Path()
