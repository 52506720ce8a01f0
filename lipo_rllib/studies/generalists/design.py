"""The `generalists` block of a study file. Imports neither torch nor Ray."""

from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    ValidationError,
    model_validator,
)

from lipo_envs import InputError
from lipo_envs.core.errors import format_unknown_name
from lipo_rllib.config.field_types import Integer
from lipo_rllib.studies.study_config import normalize_method_name
from lipo_rllib.utils.validation_errors import format_validation_error

#: The key that makes a study one of this kind.
DESIGN_KEY = "generalists"
#: The heading of a generalist's score with its training partners.
OWN_PARTNERS = "own partners"

MethodName = Annotated[str, AfterValidator(normalize_method_name)]
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[
    list[Name],
    Field(min_length=1),
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]


class PartnerSet(BaseModel):
    """Fixed test partners. `best_responses` names theirs, or is True if the study trains them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    partners: Names
    best_responses: StrictBool | Names = False

    @model_validator(mode="before")
    @classmethod
    def _expand_names(cls, value: Any) -> Any:
        return {"partners": value} if isinstance(value, str | list) else value

    @property
    def trains_best_responses(self) -> bool:
        return self.best_responses is True

    @property
    def best_response_names(self) -> list[str]:
        return [] if isinstance(self.best_responses, bool) else self.best_responses


class Design(BaseModel):
    """The file's `generalists` block. docs/studies.md defines each key."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    columns: list[MethodName] = []
    extra_columns: list[MethodName] = []
    second_mean_without: list[MethodName] = []
    sizes: dict[MethodName, Annotated[Integer, Field(ge=1, le=1024)]] = {}
    only_in: dict[MethodName, Names] = {}
    #: By game, and then by the name that tables show.
    test_partners: dict[str, dict[Name, PartnerSet]] = {}
    weights_in_git: bool = True

    @property
    def all_columns(self) -> list[str]:
        return [*self.columns, *self.extra_columns]

    @property
    def partner_set_names(self) -> list[str]:
        return list(dict.fromkeys(name for sets in self.test_partners.values() for name in sets))


def parse_design(file_config: dict[str, Any]) -> Design:
    """Return the validated `generalists` block. Raises InputError."""
    try:
        design = Design.model_validate(file_config[DESIGN_KEY])
    except ValidationError as error:
        details = error.errors()[-1]
        if details["type"] == "extra_forbidden":
            model = Design if len(details["loc"]) == 1 else PartnerSet
            cause = format_unknown_name("key", details["loc"][-1], model.model_fields)
        elif details["loc"][:1] == ("test_partners",):
            example = "{GAME: {NAME: {partners: [RUN, module:Class], best_responses: true}}}"
            cause = f"{'.'.join(map(str, details['loc'][:4]))} is not valid: test_partners is like {example}"
        elif details["loc"]:
            cause = format_validation_error(error)
        else:
            cause = "it should be like {columns: [multi-sp, lipo]}"
        raise InputError(f"{DESIGN_KEY}: {cause}") from None
    if not design.columns and (design.extra_columns or not design.partner_set_names):
        raise InputError(f"{DESIGN_KEY} needs columns, or else test_partners and no extra_columns")
    if len(set(design.all_columns)) < len(design.all_columns):
        raise InputError(f"{DESIGN_KEY}: a method can be only one of the columns and extra_columns")
    if design.second_mean_without and not set(design.second_mean_without) < set(design.columns):
        raise InputError(f"{DESIGN_KEY}.second_mean_without should name some of the columns, and not all")
    for name in design.partner_set_names:
        if name in (*design.all_columns, OWN_PARTNERS):
            raise InputError(f"{DESIGN_KEY}.test_partners: {name!r} is the name of a column. Choose another")
    for method in design.all_columns:
        if method in design.only_in:
            raise InputError(f"{DESIGN_KEY}.only_in cannot limit {method}, since every game has that column")
    return design
