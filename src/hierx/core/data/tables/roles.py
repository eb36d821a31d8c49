"""What a column can mean, and the names under which each meaning is recognised."""

import re

from hierx.core.contracts.unit_model import Needs

SAMPLE_ROLES = ("time", "dv", "evid", "mdv", "dvid", "cmt", "cens", "limit", "blq", "lloq")
DOSE_ROLES = ("time", "amt", "evid", "cmt", "rate", "dur", "addl", "ii", "ss")
ROLES = tuple(dict.fromkeys((*SAMPLE_ROLES, *DOSE_ROLES, "occasion")))
# Other tools' names for a role. Overlooking one of these columns would change the answer without any error.
ALIASES = {
    "amt": ("amount",),
    "blq": ("bql", "bloq"),
    "cens": ("censoring",),
    "cmt": ("adm",),
    "dur": ("tinf", "duration"),
    "dvid": ("ytype",),
    "lloq": ("loq",),
    "occasion": ("occ", "period", "visit"),
}
PERSON_NAMES = ("id", "subject", "subject_id", "subj", "subjid", "usubjid", "patient", "patient_id", "person", "animal")


def roles_of(needs: Needs) -> list[str]:
    """Every role that `data.columns` may name for a model."""
    response = [needs.response] if needs.response else []
    return list(dict.fromkeys([*ROLES, *response, *needs.columns, *needs.constants, *needs.inputs]))


def plain_name(name: str) -> str:
    """A column's name without letter case, a leading comment mark, or a unit in brackets: `#Time (h)` is `time`."""
    bare = re.sub(r"(?<=\S)(\s+\([^()]*\)|\s*\[[^\[\]]*\])$", "", name.strip().lstrip("#@").strip())
    return re.sub(r"[\s_-]+", "_", bare).casefold()
