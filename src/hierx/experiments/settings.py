"""The schemas of a scenario and of a comparison file."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import pandas as pd
from pydantic import (
    Field,
    FiniteFloat,
    NonNegativeInt,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from hierx.core.contracts.plugin import Settings
from hierx.core.messages import InputError, choices
from hierx.core.results.record import Record
from hierx.core.study.updates import Update

MAX_REPLICATES = 100_000


def _located(value: object, info: ValidationInfo) -> Path:
    if not isinstance(value, str | Path):
        raise ValueError("this must be a path in quotes.")
    return (Path((info.context or {}).get("folder", ".")) / Path(value).expanduser()).resolve()


def _results(value: object, info: ValidationInfo) -> Path | Record:
    return value if isinstance(value, Record) else _located(value, info)


def _doses(value: object, info: ValidationInfo) -> Path | pd.DataFrame:
    if isinstance(value, list) and value and all(isinstance(row, Mapping) for row in value):
        return pd.DataFrame(value)
    if not isinstance(value, pd.DataFrame | str | Path):
        raise ValueError("this must be a table's path, or a list such as [{ time = 0, amt = 100 }].")
    return value if isinstance(value, pd.DataFrame) else _located(value, info)


class Scenario(Settings):
    """Where the truth comes from, and how the design differs from the study's."""

    population: str | None = None
    """The population model that generates the units. Default: the study's first."""
    values: dict[str, Any] = Field(default_factory=dict)
    """By parameter: its terms, as in population.csv or, for an error or nuisance parameter, a number or a prior."""
    prior: bool = False
    """Draw whatever `values` leaves open from the study's priors."""
    posterior: Annotated[Path | Record, PlainValidator(_results)] | None = None
    """Draw whatever `values` leaves open from the fit in this results folder."""
    doses: Annotated[Path | pd.DataFrame, PlainValidator(_doses)] | None = None
    """A new dosing regimen, with the columns of `data.doses`."""
    dose_per: str | None = None
    """A covariate that multiplies the regimen's amounts, for doses per kg."""
    times: list[FiniteFloat] | None = Field(default=None, min_length=1)
    """New sampling times, for every unit and endpoint."""
    copies: int = Field(default=1, ge=1)
    """Repeat the design this many times, under new names in the first unit column."""
    lloq: FiniteFloat | dict[str, FiniteFloat] | None = None
    """The lower limit of quantification, for all endpoints or for each, in place of the design's."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.prior and self.posterior is not None:
            raise ValueError("the truth cannot come from both `prior` and `posterior`. Remove one.")
        if not (self.prior or self.values or self.posterior is not None):
            raise ValueError("say where the truth comes from: `values`, `prior` or `posterior`.")
        if self.dose_per and self.doses is None:
            raise ValueError("`dose_per` scales a new regimen. Give that as `doses`.")
        return self


class ComparedScenario(Scenario):
    changes: dict[str, Any] = Field(default_factory=dict)
    """Keys of the study file to change in this scenario, for simulating and for every method."""


class ComparedMethod(Settings):
    """One way to analyse the simulated data."""

    population: str | None = None
    """The population model to fit. Default: the study's first."""
    update: Update | None = None
    """In place of that population's `update`."""
    changes: dict[str, Any] = Field(default_factory=dict)
    """Keys of the study file to change for this method alone."""

    @field_validator("changes")
    @classmethod
    def _same_data(cls, changes: dict[str, Any]) -> dict[str, Any]:
        for key in changes.keys() & {"data", "seed", "observations", "doses", "events"}:
            raise ValueError(f"all methods get the same data and seeds, so one cannot change `{key}`. Remove it.")
        return changes


class ComparisonSettings(Settings):
    """Every method is fitted to every replicate of every scenario."""

    study: Annotated[Path, PlainValidator(_located)]
    """The study file that gives the design, the model and the populations."""
    seed: NonNegativeInt | None = None
    """Default: the study's."""
    replicates: int = Field(default=200, ge=2, le=MAX_REPLICATES)
    scenarios: dict[str, ComparedScenario] = Field(min_length=1)
    methods: dict[str, ComparedMethod] = Field(default_factory=dict)
    """Default: each of the study's populations."""

    @field_validator("scenarios")
    @classmethod
    def _file_names(cls, scenarios: dict[str, ComparedScenario]) -> dict[str, ComparedScenario]:
        for name in scenarios:
            if not name.replace("_", "").replace("-", "").isalnum() or len(name) > 60:
                raise ValueError(f"{name!r} also names files. Use up to 60 letters, digits, `_` and `-`.")
        return scenarios


Schema = TypeVar("Schema", bound=Settings)


def read_settings(schema: type[Schema], source: Mapping[str, Any] | str | Path, **overrides: Any) -> Schema:
    """Settings from a TOML file, to which their paths are relative, or from a mapping."""
    if isinstance(source, Mapping):
        settings, folder, place = source, Path(), ""
    else:
        folder, place = Path(source).parent, f"{source}: "
        try:
            settings = tomllib.loads(Path(source).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(f"{place}this cannot be read as TOML: {error}. Correct the path or the file.") from None
    try:
        return schema.model_validate({**settings, **overrides}, context={"folder": folder})
    except ValidationError as error:
        raise InputError("\n".join(place + _problem(schema, each) for each in error.errors())) from None


def _problem(schema: type[Settings], error: Mapping[str, Any]) -> str:
    path = [str(key) for key in error["loc"]]
    cause = str(error["ctx"]["error"]) if error["type"] == "value_error" else f"{error['msg']}."
    if error["type"] == "extra_forbidden":
        parts: dict[str, type[Settings]] = {"scenarios": ComparedScenario, "methods": ComparedMethod}
        owner = parts[path[0]] if len(path) > 1 else schema
        cause = f"this key is not known. {choices(path[-1], owner.model_fields)}"
    return f"{'.'.join(path)}: {cause}" if path else cause
