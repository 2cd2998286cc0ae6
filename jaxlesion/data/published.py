"""Facts about the public sets: their classes, image ids, addresses and licences."""

import dataclasses
import re

CLASSES_2018 = ("MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC")
CLASSES_2019 = ("MEL", "NV", "BCC", "AK", "BKL", "DF", "VASC", "SCC")
UNKNOWN = "UNK"
GENERATED_PREFIX = "DRAWN_"

# The ISIC Archive numbers HAM10000's images in one run, and ISIC 2018's held-out images in the next.
HAM_NUMBERS = range(24306, 34321)
HELD_OUT_NUMBERS = range(34321, 36065)

_HAM_CREDIT = (
    "ViDIR Group, Department of Dermatology, Medical University of Vienna; "
    "Tschandl, Rosendahl and Kittler, Sci. Data 5, 180161 (2018); masks: Tschandl et al., Nat. Med. (2020)"
)
LICENCES = {
    "ham10000": f"CC BY-NC 4.0, for non-commercial use only. {_HAM_CREDIT}.",
    "isic2018": (
        f"CC BY-NC 4.0, for non-commercial use only. {_HAM_CREDIT}; Codella et al., arXiv:1902.03368."
    ),
    "isic2019": (
        f"For non-commercial use only. HAM10000: {_HAM_CREDIT}. BCN_20000: Hospital Clinic de Barcelona; "
        "Combalia et al., arXiv:1908.02288. The MSK set."
    ),
    "isic-archive": "Each image has its own: see the table's copyright_license and attribution columns.",
    "generated": "Drawn by code. These are not real lesions, and scores on them say nothing about real ones.",
    "custom": "Not known.",
}


@dataclasses.dataclass(frozen=True)
class Remote:
    """One file of a set. The publishers give no checksums, so a table is known by its count of rows."""

    name: str
    url: str
    rows: int | None = None


def _dataverse(name: str, file_id: str, rows: int | None = None) -> Remote:
    return Remote(name, f"https://dataverse.harvard.edu/api/access/datafile/{file_id}", rows)


def _challenge(year: int, name: str, rows: int | None = None) -> Remote:
    return Remote(name, f"https://isic-archive.s3.amazonaws.com/challenges/{year}/{name}", rows)


_HAM_MASKS = _dataverse("HAM10000_segmentations_lesion_tschandl.zip", "3838943")

# Small files come first, so that a wrong address shows before gigabytes are spent.
REMOTES = {
    "ham10000": (
        _dataverse("HAM10000_metadata.csv", "4338392?format=original", rows=10_015),
        _HAM_MASKS,
        _dataverse("HAM10000_images_part_1.zip", "3172585"),
        _dataverse("HAM10000_images_part_2.zip", "3172584"),
    ),
    "isic2018": (
        _challenge(2018, "ISIC2018_Task3_Training_GroundTruth.zip"),
        _challenge(2018, "ISIC2018_Task3_Training_LesionGroupings.csv", rows=10_015),
        _HAM_MASKS,
        _challenge(2018, "ISIC2018_Task3_Training_Input.zip"),
    ),
    "isic2019": (
        _challenge(2019, "ISIC_2019_Training_GroundTruth.csv", rows=25_331),
        _challenge(2019, "ISIC_2019_Training_Metadata.csv", rows=25_331),
        _HAM_MASKS,
        _challenge(2019, "ISIC_2019_Training_Input.zip"),
    ),
}


def isic_number(image: str) -> int:
    """The number in an ISIC Archive id, or -1 for any other id."""
    match = re.match(r"ISIC_(\d+)", image)
    return int(match[1]) if match else -1
