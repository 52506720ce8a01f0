"""Prints docs/settings.md from the code.   python scripts/settings_page.py > docs/settings.md"""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import get_type_hints

from pydantic.fields import FieldInfo

from lipo_rllib.config.field_types import AutoSchedule, Schedule
from lipo_rllib.config.method_settings import METHOD_REGISTRY
from lipo_rllib.config.settings import CommonSettings, Settings

INTRODUCTION = """\
# Settings

One set of names serves `KEY=VALUE`, YAML, `Trainer`, `LIPOConfig` and Tune. In rising precedence: the
defaults below, a built-in environment's [preset](../lipo_rllib/config/presets), the [method's](methods.md)
preset, your file, and your `KEY=VALUE`s. The few settings that a method [fixes](methods.md) override all
of these. A setting that only another method reads gives a warning, and has no effect. [Your own
method](methods.md#your-own-method) can add settings.

A setting whose range is *schedule* takes a number from 0 to 1,000, or `{iteration: value}`, which is
linear in between and constant outside. Quote it in a shell: `'lr={100: 3e-3, 300: 0}'`. Schedules count
iterations. [Pacing](method.md#pacing) says what each `auto` stands for."""
TABLE_HEADER = "| setting | default | range | meaning |\n|---|---|---|---|"
SETTING_TYPES = get_type_hints(Settings, include_extras=True)
BOUND_SYMBOLS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def format_range(name: str, field: FieldInfo) -> str:
    if SETTING_TYPES[name] in (Schedule, AutoSchedule):
        return "schedule"
    return ", ".join(
        f"{symbol} {getattr(constraint, bound):,}"
        for constraint in field.metadata
        for bound, symbol in BOUND_SYMBOLS.items()
        if hasattr(constraint, bound)
    )


def format_section(title: str, fields: Mapping[str, FieldInfo]) -> str:
    lines = [f"## {title}\n", TABLE_HEADER]
    for name, field in fields.items():
        default = "" if field.is_required() else "`" + json.dumps(field.default).replace('"', "") + "`"
        lines.append(f"| `{name}` | {default} | {format_range(name, field)} | {field.description} |")
    return "\n".join(lines)


def format_page() -> str:
    """Return the page, with a section for the common settings and one for each method's own."""
    methods_by_class = defaultdict(list)
    for method, entry in METHOD_REGISTRY.items():
        methods_by_class[entry.settings_class].append(f"`{method}`")
    sections = [INTRODUCTION, format_section("Common to all methods", CommonSettings.model_fields)]
    for settings_class, methods in methods_by_class.items():
        if settings_class.model_fields:
            sections.append(format_section(f"Only {' and '.join(methods)}", settings_class.model_fields))
    return "\n\n".join(sections)


if __name__ == "__main__":
    print(format_page())
