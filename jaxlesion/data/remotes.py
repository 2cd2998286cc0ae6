"""Where the public sets are published."""

import dataclasses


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
