"""Diagnoses in words, as ISIC's classes. A term is looked up whole: `Epidermal nevus` is no nevus."""

import re
from collections.abc import Iterable, Mapping

from jaxlesion.data.published import UNKNOWN


def term(words: str) -> str:
    """Letter case and punctuation do not count."""
    return re.sub(r"[\W_]+", "", words.casefold())


def _lookup(terms: Mapping[str, str]) -> dict[str, str]:
    return {term(words): name for name, listed in terms.items() for words in (name, *listed.split("|"))}


_SHARED = {
    "MEL": "melanoma|malignant melanoma|melanoma in situ|melanoma invasive|melanoma metastasis",
    "NV": "nevus|nevi|naevus|naevi|melanocytic nevus|melanocytic nevi|melanocytic naevi|nevus spilus",
    "BCC": "basal cell carcinoma",
    "BKL": "benign keratosis|benign keratosis-like lesion|benign keratosis-like lesions|solar lentigo|"
    "pigmented benign keratosis|seborrheic keratosis|lichenoid keratosis|lichen planus like keratosis",
    "DF": "dermatofibroma",
    "VASC": "vascular|vascular lesion|vascular lesions|vascular skin lesions|angioma|hemangioma|"
    "lymphangioma|angiokeratoma|pyogenic granuloma",
}
_ACTINIC = "actinic keratosis|actinic keratoses|solar or actinic keratosis"
HAM_TERMS = _lookup(_SHARED | {"AKIEC": f"{_ACTINIC}|actinic keratoses and intraepithelial carcinoma"})
_ARCHIVE_TERMS = _lookup(
    _SHARED
    | {
        "AK": _ACTINIC,
        "SCC": "squamous cell carcinoma|squamous cell carcinoma in situ",
        # The rest of what older exports have under `diagnosis`.
        UNKNOWN: "AIMP|acrochordon|adnexal tumor|angiofibroma or fibrous papule|atypical spitz tumor|"
        "atypical melanocytic proliferation|cafe-au-lait macule|clear cell acanthoma|lentigo NOS|"
        "lentigo simplex|merkel cell carcinoma|mucosal melanosis|neurofibroma|other|scar|"
        "sebaceous adenoma|sebaceous hyperplasia|verruca",
    }
)
# The Archive's second level: groups that lie inside one class, and groups that hold a class among others.
_WHOLE_GROUPS = _lookup(
    {
        "MEL": "Malignant melanocytic proliferations (Melanoma)",
        "VASC": "Benign soft tissue proliferations - Vascular",
    }
)
_MIXED_GROUPS = frozenset(
    map(
        term,
        (
            "Benign melanocytic proliferations",
            "Benign epidermal proliferations",
            "Benign soft tissue proliferations - Fibro-histiocytic",
            "Indeterminate epidermal proliferations",
            "Malignant epidermal proliferations",
            "Malignant adnexal epithelial proliferations - Follicular",
        ),
    )
)
_BROAD = "benign|malignant|cancer|normal|healthy|common nevus|atypical nevus|ack|nev|sek|sk|not melanoma"
_DIAGNOSES = frozenset((*HAM_TERMS, *_ARCHIVE_TERMS, *map(term, _BROAD.split("|")))) - {"other", "unk"}
_SYNONYMS = _lookup(
    {
        "MEL": "melanoma|malignant melanoma",
        "NV": "nevus|nevi|naevus|naevi|nev|melanocytic nevus|melanocytic nevi|melanocytic naevus",
        "BCC": "basal cell carcinoma",
        "SCC": "squamous cell carcinoma",
        "AK": f"ack|{_ACTINIC}",
        "SK": "sek|seborrheic keratosis|seborrhoeic keratosis|seborrheic keratoses",
        "DF": "dermatofibroma",
    }
)
_NO_CLASS = re.compile(
    "unknown|notknown|unlabell?ed|nolabel|unsorted|unclassified|undiagnosed|missing|pending|tbd|todo|tolabel"
)


def is_diagnosis(words: str) -> bool:
    return term(words) in _DIAGNOSES


def meaning(name: str) -> str:
    """The same for `MEL` and `melanoma`. Any other name stands for itself."""
    return _SYNONYMS.get(term(name), name)


def synonyms(names: Iterable[str]) -> list[str]:
    """The first of these that are names of one diagnosis, such as `MEL` and `melanoma`."""
    meanings = {name: _SYNONYMS[term(name)] for name in names if term(name) in _SYNONYMS}
    alike = ([name for name in meanings if meanings[name] == meaning] for meaning in meanings.values())
    return next((own for own in alike if own[1:]), [])


def is_no_class(words: str) -> bool:
    """Whether a label or a folder's name says that there is no label. ISIC's `UNK` is a class."""
    return bool(_NO_CLASS.fullmatch(term(words)))


def archive_class(group: str, diagnosis: str, older: str) -> str | None:
    """The ISIC 2019 class for `diagnosis_2`, `diagnosis_3` and `diagnosis`.

    It is `UNK` for a diagnosis outside the eight, None if none is given that is fine enough to tell, and ""
    for words that are not the Archive's.
    """
    if whole := _WHOLE_GROUPS.get(term(group)):
        return whole
    # The Archive writes a subtype after a comma: `Melanoma, NOS`.
    finest, old = (term(words.partition(",")[0]) for words in (diagnosis, older))
    if finest:
        return _ARCHIVE_TERMS.get(finest, UNKNOWN)
    if old and old != "unknown":
        return _ARCHIVE_TERMS.get(old, "")
    return UNKNOWN if group and term(group) not in _MIXED_GROUPS else None
