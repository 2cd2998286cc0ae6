"""Facts about the public sets: their classes, image ids and licences."""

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
    **dict.fromkeys(
        ("isic2016", "isic2017", "isic2020", "isic2024", "milk10k"),
        "See the licence files of the download. Most ISIC sets are for non-commercial use only.",
    ),
    "ph2": "See the terms on which the ADDI project, University of Porto, gives out PH2.",
    "pad-ufes-20": "CC BY 4.0. Pacheco et al., Mendeley Data, doi:10.17632/zr7vgbcyr2.1.",
    "isic-archive": "Each image has its own: see the table's copyright_license and attribution columns.",
    "generated": "Drawn by code. These are not real lesions, and scores on them say nothing about real ones.",
    "custom": "Licence not known.",
}


def isic_number(image: str) -> int:
    """The number in an ISIC Archive id, or -1 for any other id."""
    match = re.match(r"ISIC_(\d+)", image)
    return int(match[1]) if match else -1
