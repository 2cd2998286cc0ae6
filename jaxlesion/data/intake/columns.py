"""Which column of a table plays which role."""

from collections.abc import Iterable, Mapping, Sequence

from jaxlesion.data.intake.diagnoses import term
from jaxlesion.data.intake.ids import plain_number
from jaxlesion.errors import some
from jaxlesion.runtime.lazy import pd

IMAGE_COLUMNS = (
    *("image", "image_id", "isic_id", "image_name", "image_file", "image_filename", "image_path"),
    *("filename", "file", "filepath", "path", "img", "img_id", "img_name", "photo", "picture"),
)
# These name many other things, so they count only if they are seen to name the images.
VAGUE_IMAGE_COLUMNS = ("id", "name", "case", "case_id")
USUAL = {
    "image": (*IMAGE_COLUMNS, *VAGUE_IMAGE_COLUMNS),
    "label": (
        "dx",
        "label",
        "labels",
        "class",
        "class_name",
        "diagnosis",
        "diagnostic",
        "category",
        "target",
    ),
    "lesion": ("lesion_id", "lesion", "lesion_no", "lesion_number", "lesion_nr", "lesion_code"),
    "patient": (
        *("patient_id", "patient", "patient_no", "patient_number", "subject_id", "subject"),
        *("patient_nr", "patient_code", "pat_id", "pt_id", "subject_no", "subject_number"),
        *("participant_id", "participant", "person_id", "mrn", "medical_record_number", "nhs_number"),
    ),
    "split": ("split", "data_split", "set", "subset", "partition", "part"),
    "age": ("age", "age_approx", "age_approximate", "age_years", "patient_age"),
    "sex": ("sex", "gender"),
    "site": (
        *("site", "localization", "localisation", "anatom_site_general", "anatom_site_general_challenge"),
        *("anatom_site", "anatom_site_1", "anatomical_site", "body_site", "location", "region"),
    ),
}
BLANKS = ("", "-", "?", "#n/a", "n/a", "na", "nan", "null")

# The config's `columns` section: the names that the user gives for each role, and under "ignore" for none.
Named = Mapping[str, Sequence[str]]


def find_columns(columns: Iterable[str], names: Iterable[str]) -> list[str]:
    """The columns that answer to `names`, in the order of those. Only letters and digits count."""
    spelled = {_letters(column): column for column in columns}
    return list(dict.fromkeys(spelled[name] for name in map(_letters, names) if name in spelled))


def find_column(columns: Iterable[str], names: Iterable[str]) -> str | None:
    return next(iter(find_columns(columns, names)), None)


def candidates(table: pd.DataFrame, role: str, named: Named) -> list[str]:
    """The columns that the user named for a role, or else those with a usual name and no other role."""
    if named.get(role):
        return find_columns(table, named[role])
    taken = find_columns(table, (name for names in named.values() for name in names))
    return [column for column in find_columns(table, USUAL[role]) if column not in taken]


def cells(table: pd.DataFrame, role: str, named: Named) -> pd.Series:
    """A role's cells, with "" for those that say there is no value, and for a table without that column."""
    found = candidates(table, role, named)
    values = table[found[0]] if found else pd.Series("", index=table.index, dtype=str)
    return values.mask(values.str.lower().isin((*BLANKS, "none", "unknown")), "")


def keys(table: pd.DataFrame, role: str, named: Named) -> pd.Series:
    """Lesion or patient ids, in one spelling. Placeholders are still among them."""
    return one_spelling(cells(table, role, named))


def one_spelling(ids: pd.Series) -> pd.Series:
    return ids.str.upper().map(plain_number).astype(str)


def as_written(table: pd.DataFrame, columns: Iterable[str]) -> list[str]:
    """The columns' names in the file's own letter case."""
    spelled = table.attrs.get("spelled", {})
    return [spelled.get(column, column) for column in columns]


def listed(table: pd.DataFrame, most: int) -> str:
    """The columns, for a message."""
    blank = (table == "").all() & (len(table) > 0)
    return some((f"{column} (blank)" if blank[column] else column for column in table), most)


def _letters(name: str) -> str:
    return term(name) or name
