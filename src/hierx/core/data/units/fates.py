"""What becomes of each column of a table."""

from collections.abc import Collection

from hierx.core.contracts.unit_model import Needs
from hierx.core.data.tables.roles import DOSE_ROLES, EVENT_ROLES, SAMPLE_ROLES
from hierx.core.data.tables.table import Table
from hierx.core.data.units.samples import response_column, sample_column


def column_roles(table: Table, needs: Needs) -> dict[str, str]:
    """The role of each column that is read for the doses, the clock or the samples."""
    roles = {"events": EVENT_ROLES, "observations": SAMPLE_ROLES, "doses": DOSE_ROLES}.get(table.setting, ())
    found = {table.role(role): role for role in roles if role != "date" or table.elapsed is not None}
    if table.setting in ("events", "observations"):
        found |= {table.role(role): role for role in needs.inputs}
        found |= {column: role for role, column in (sample_column(table, each) for each in needs.columns)}
        found[response_column(table, needs)] = needs.response or ""
    return {column: found[column] for column in table.cells if column in found}


def unread_columns(table: Table, needs: Needs) -> list[str]:
    """Those that have no role, and that the study has not set aside."""
    settings = table.settings
    named = [*settings.unit, *(settings.columns.get(role, role) for role in needs.constants)]
    known = {*column_roles(table, needs), *map(table.find, named), *table.set_aside(), table.role("date")}
    return [column for column in table.cells if column not in known]


def way_out(column: str, role: str) -> str:
    """The remedy for a column that may have a role."""
    name = column.strip()
    return f'If so, set columns = {{ {role} = "{name}" }} under [data]. If not, set unused = ["{name}"].'


def column_fates(table: Table, needs: Needs, used: Collection[str], available: Collection[str]) -> dict[str, str]:
    """`used` and `available` name covariates. Later entries here outrank earlier ones."""
    settings = table.settings
    holds_covariates = table.setting != "doses"
    fates: dict[str | None, str] = dict.fromkeys(table.cells, "not read")
    fates |= {table.find(name): "read by data.ignore alone" for rule in settings.ignore for name in rule}
    fates |= {name: "a covariate, not in use" for name in available if holds_covariates}
    fates |= dict.fromkeys(table.set_aside(), "set aside by the study")
    fates |= {table.find(name): "a covariate" for name in used if holds_covariates}
    fates |= {column: f"read as {role}" for column, role in column_roles(table, needs).items()}
    fates |= {table.find(name): "names the unit" for name in settings.unit}
    return {column.strip(): fates[column] for column in table.cells}
