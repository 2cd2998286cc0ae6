"""The published tables: how each is known, where its labels are, and what is known to be wrong with it.

Their columns for images, lesions, patients, age, sex and site all have names in `columns.USUAL`.
"""

import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Literal

import pandas as pd

from jaxlesion.data.intake.columns import find_columns
from jaxlesion.data.intake.diagnoses import HAM_TERMS, term
from jaxlesion.data.published import CLASSES_2018, CLASSES_2019, UNKNOWN


@dataclasses.dataclass(frozen=True)
class Layout:
    """One published table. It may have more columns than these.

    Attributes:
        name: the data set, a key of `published.LICENCES`.
        form: how the labels are written: a column of marks for each class ("one-hot"), one column of `codes`
            ("coded") or of names that are kept ("label"), or the ISIC Archive's diagnoses ("words").
        label: the columns that hold them.
        header: other columns that the table must have.
        file: a pattern that its file name must hold, where the header does not tell.
        classes: in the order of a submission.
        codes: the class of each value, by its `term`.
        implied: the class of a row with no mark.
        unread: published columns that look like labels, and are not the set's task.
        conflicts: whether the set may hold identical files under different labels, which are left out.
        relative: whether a file's name is relative to the table's folder.
    """

    name: str
    form: Literal["one-hot", "coded", "label", "words"]
    label: tuple[str, ...]
    header: tuple[str, ...] = ()
    file: str = ""
    classes: tuple[str, ...] = ()
    codes: Mapping[str, str] = dataclasses.field(default_factory=dict)
    implied: str = ""
    unread: tuple[str, ...] = ()
    conflicts: bool = False
    relative: bool = False


def _numbered(*classes: str) -> dict[str, str]:
    return {key: name for number, name in enumerate(classes) for key in (str(number), term(name))}


def _binary(name: str, label: str, *header: str, file: str = "", unread: tuple[str, ...] = ()) -> Layout:
    classes = ("benign", "malignant")
    codes = _numbered(*classes)
    return Layout(name, "coded", (label,), header, file, classes, codes, unread=unread, conflicts=True)


_MILK = ("AKIEC", "BCC", "BEN_OTH", "BKL", "DF", "INF", "MAL_OTH", "MEL", "NV", "SCCKA", "VASC")
_PH2 = ("Atypical Nevus", "Common Nevus", "Melanoma")
_TASKS_2017 = ("melanoma", "seborrheic_keratosis")
ARCHIVE_LEVELS = ("diagnosis_2", "diagnosis_3", "diagnosis")

# The first that fits is taken, so a layout comes before any whose columns it includes.
LAYOUTS = (
    # From Dataverse or Kaggle, and copies with the classes in words.
    Layout("ham10000", "coded", ("dx",), ("dx_type",), classes=CLASSES_2018, codes=HAM_TERMS),
    # It has a row for each lesion. The metadata table names each lesion's two images.
    Layout("milk10k", "one-hot", _MILK, conflicts=True),
    # ISIC_0067502 and ISIC_0067980 are one file, labelled MEL and NV. So are ISIC_0071017 and ISIC_0069013.
    Layout("isic2019", "one-hot", CLASSES_2019, conflicts=True),
    Layout("isic2018", "one-hot", CLASSES_2018),
    Layout("isic2017", "one-hot", _TASKS_2017, ("image_id",), implied="nevus", conflicts=True),
    # It has no header. The training labels are words, and the test labels 0.0 and 1.0.
    _binary("isic2016", "label", file="ISBI.?2016|ISIC.?2016"),
    # Most of its `diagnosis` is `unknown`.
    _binary("isic2020", "target", "image_name", "benign_malignant", unread=("diagnosis",)),
    _binary("isic2020", "target", "image_name", "anatom_site_general_challenge", unread=("diagnosis",)),
    # From the challenge's site, and from Kaggle.
    _binary("isic2024", "malignant", "isic_id"),
    _binary("isic2024", "target", "isic_id", "iddx_1"),
    _binary("isic2024", "target", "isic_id", "tbp_tile_type"),
    # The workbook, and the text file.
    Layout("ph2", "one-hot", _PH2),
    Layout(
        "ph2",
        "coded",
        ("Clinical Diagnosis",),
        ("Name", "Histological Diagnosis"),
        file="PH2",
        classes=_PH2,
        codes=_numbered("Common Nevus", "Atypical Nevus", "Melanoma"),
    ),
    # Its lesion ids repeat across patients.
    Layout("pad-ufes-20", "label", ("diagnostic",), ("img_id", "patient_id", "biopsed"), conflicts=True),
    *(
        Layout(
            "isic-archive",
            "words",
            (level,),
            ("isic_id",),
            classes=(*CLASSES_2019, UNKNOWN),
            unread=ARCHIVE_LEVELS,
            conflicts=True,
        )
        for level in ARCHIVE_LEVELS
    ),
    # An export of images that have no finer diagnosis.
    Layout("isic-archive", "label", ("diagnosis_1",), ("isic_id",), conflicts=True),
    Layout("isic-archive", "label", ("benign_malignant",), ("isic_id",), conflicts=True),
    # Hugging Face's image folders, whose labels may have any name.
    Layout("custom", "label", (), ("file_name",), file=r"^metadata\.(csv|jsonl)$", relative=True),
)
# This helps to find PH2's header, below twelve other rows. A name that a cell may hold too would mislead.
HEADER_NAMES = ("Histological Diagnosis",)


def layout_of(table: pd.DataFrame, place: str) -> Layout | None:
    def fits(layout: Layout) -> bool:
        names = (*layout.label, *layout.header)
        named_so = re.search(layout.file, os.path.basename(place), re.IGNORECASE)
        return bool(named_so) and len(find_columns(table, names)) == len(names)

    return next(filter(fits, LAYOUTS), None)
