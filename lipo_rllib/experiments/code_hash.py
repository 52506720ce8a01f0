"""Hashes the source code that a user's class or function depends on, without comments and docstrings."""

import ast
import hashlib
import re
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from lipo_envs.core.errors import wrap_user_errors

OWN_PACKAGES = ("lipo_envs", "lipo_rllib")
INSTALL_DIRECTORIES = {"site-packages", "dist-packages"}
#: A reference to a whole module, in place of one of its names.
ALL_NAMES = "*"
#: Code that uses one of these can reach any name of its module.
DYNAMIC_LOOKUPS = {"globals", "eval", "exec", "__name__"}
IMPORT_PATH = re.compile(r"([A-Za-z_][\w.]*):([A-Za-z_]\w*)")

#: A module's name, and one of its top-level names or ALL_NAMES.
type Reference = tuple[str, str]

_cached_hashes: dict[str, tuple[ModuleSpec | None, str]] = {}


def compute_code_hash(import_path: str) -> str:
    """Return a hash of the definitions that the object at `package.module:name` can reach.

    Imports are followed within its own package, and into modules that are not installed packages. The hash
    is cached for as long as the module stays imported, so it describes the code that this process runs.

    Raises:
        InputError: If the module cannot be imported.
    """
    module_name, _, object_name = import_path.partition(":")
    with wrap_user_errors(f"cannot import {import_path!r}"):
        module = import_module(module_name)
    if import_path not in _cached_hashes or _cached_hashes[import_path][0] is not module.__spec__:
        object_name = object_name.partition(".")[0]
        collector = _SourceCollector(module_name.partition(".")[0])
        # A name that the module lacks is an environment id, which importing the module registers.
        sources = collector.collect_sources(
            (module_name, object_name if object_name in vars(module) else ALL_NAMES)
        )
        _cached_hashes[import_path] = module.__spec__, hashlib.sha256(repr(sources).encode()).hexdigest()[:12]
    return _cached_hashes[import_path][1]


@dataclass
class _ParsedModule:
    package: str
    statements: list[ast.stmt]
    #: The indices of the statements that define each name. Those under None can affect any name.
    definitions: dict[str | None, list[int]] = field(default_factory=lambda: defaultdict(list))
    imports: dict[str, list[Reference]] = field(default_factory=lambda: defaultdict(list))


class _SourceCollector:
    def __init__(self, root_package: str) -> None:
        self._root_package = root_package
        self._modules: dict[str, _ParsedModule | None] = {}

    def collect_sources(self, root: Reference) -> list[str]:
        """Return the normalised source of each top-level statement that `root` depends on."""
        sources: dict[tuple[str, int], str] = {}
        visited: set[Reference] = set()
        pending = [root]
        while pending:
            module_name, name = reference = pending.pop()
            if reference in visited:
                continue
            visited.add(reference)
            if name != ALL_NAMES:
                pending.append((f"{module_name}.{name}", ALL_NAMES))  # in case it is a submodule
            if (module := self._parse_module(module_name)) is None:
                continue
            if name == ALL_NAMES:
                indices = list(range(len(module.statements)))
                pending += [target for targets in module.imports.values() for target in targets]
            else:
                indices = [*module.definitions[name], *module.definitions[None]]
                pending += module.imports[name]
                pending += [(source, name) for source, _ in module.imports[ALL_NAMES]]
            for index in indices:
                if (module_name, index) not in sources:
                    sources[module_name, index] = ast.unparse(module.statements[index])
                    pending += _find_references(module.statements[index], module_name, module.package)
        return [sources[location] for location in sorted(sources)]

    def _parse_module(self, module_name: str) -> _ParsedModule | None:
        if module_name not in self._modules:
            spec = self._find_user_module(module_name)
            self._modules[module_name] = None
            if spec is not None and spec.origin is not None and spec.origin.endswith(".py"):
                with wrap_user_errors(f"cannot read {module_name!r}"):
                    tree = ast.parse(Path(spec.origin).read_bytes(), spec.origin)
                self._modules[module_name] = _index_statements(tree, spec.parent or "")
        return self._modules[module_name]

    def _find_user_module(self, module_name: str) -> ModuleSpec | None:
        """Locate a module without importing it. Return None if it is missing, or is not the user's."""
        parent_name = module_name.rpartition(".")[0]
        if parent_name:
            parent = self._find_user_module(parent_name)
            locations = parent and parent.submodule_search_locations
            # By its last part alone, since a namespace package's full name needs its parent imported.
            spec = (
                PathFinder.find_spec(module_name.rpartition(".")[2], list(locations)) if locations else None
            )
            if spec is not None:
                spec.name = module_name
            return spec
        if not module_name or module_name in (*OWN_PACKAGES, "__main__", *sys.stdlib_module_names):
            return None
        spec = sys.modules[module_name].__spec__ if sys.modules.get(module_name) else find_spec(module_name)
        if spec is None or module_name == self._root_package:
            return spec
        location = next(iter(spec.submodule_search_locations or ()), spec.origin or "")
        return spec if INSTALL_DIRECTORIES.isdisjoint(Path(location).parts) else None


def _index_statements(tree: ast.Module, package: str) -> _ParsedModule:
    _remove_docstrings(tree)
    module = _ParsedModule(package, [])
    for statement in tree.body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for name, reference in _list_imports(statement, package):
                module.imports[name].append(reference)
                # One statement for each name, so that importing a further name changes no other's hash.
                module.definitions[name].append(len(module.statements))
                module.statements.append(ast.Expr(ast.Constant(f"{name} = {reference}")))
        elif not (isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"):
            for defined_name in _list_defined_names(statement):
                module.definitions[defined_name].append(len(module.statements))
            module.statements.append(statement)
    return module


def _list_defined_names(statement: ast.stmt) -> list[str | None]:
    """Return the names that `statement` binds, and None if it can also change other objects."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        # A decorator can add its target to a registry, through which it is used without its name.
        is_registered = any(
            "regist" in ast.unparse(decorator).lower() for decorator in statement.decorator_list
        )
        return [None] if is_registered else [statement.name]
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        return [target.id if isinstance(target, ast.Name) else None for target in targets]
    return [None]


def _list_imports(statement: ast.Import | ast.ImportFrom, package: str) -> list[tuple[str, Reference]]:
    """Return each name that `statement` binds, with what it refers to."""
    if isinstance(statement, ast.Import):
        return [
            (alias.asname or alias.name.partition(".")[0], (alias.name, ALL_NAMES))
            for alias in statement.names
        ]
    try:
        source = resolve_name("." * statement.level + (statement.module or ""), package)
    except ImportError:  # a relative import that its module guards with `try`
        return []
    return [(alias.asname or alias.name, (source, alias.name)) for alias in statement.names]


def _find_references(statement: ast.stmt, module_name: str, package: str) -> list[Reference]:
    references: list[Reference] = []
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            references.append((module_name, ALL_NAMES if node.id in DYNAMIC_LOOKUPS else node.id))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            references += [reference for _, reference in _list_imports(node, package)]
        elif isinstance(node, ast.Constant) and (match := IMPORT_PATH.fullmatch(str(node.value))):
            references.append((match[1], match[2]))  # such as a Gymnasium entry point
    return references


def _remove_docstrings(tree: ast.Module) -> None:
    """Remove the statements that have no effect: bare constants and `pass`."""
    for node in ast.walk(tree):
        for attribute in ("body", "orelse", "finalbody"):
            if isinstance(statements := getattr(node, attribute, None), list):
                statements[:] = [statement for statement in statements if not _is_inert(statement)]


def _is_inert(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Constant)
    return isinstance(statement, ast.Pass)
