"""Where the public sets are published."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Remote:
    """One file of a set. ISIC gives no checksums, so its tables are known by their counts of rows."""

    name: str
    url: str
    rows: int | None = None
    md5: str | None = None


def _dataverse(name: str, file_id: str, md5: str) -> Remote:
    return Remote(name, f"https://dataverse.harvard.edu/api/access/datafile/{file_id}", md5=md5)


def _challenge(year: int, name: str, rows: int | None = None) -> Remote:
    return Remote(name, f"https://isic-archive.s3.amazonaws.com/challenges/{year}/{name}", rows)


_HAM_MASKS = _dataverse(
    "HAM10000_segmentations_lesion_tschandl.zip", "3838943", "6e8d252e09cfdb0189199f15985a5b84"
)

# Small files come first, so that a wrong address shows before gigabytes are spent.
REMOTES = {
    "ham10000": (
        _dataverse("HAM10000_metadata.csv", "4338392?format=original", "8f85fb1aa29d80a2797247e434deb79d"),
        _HAM_MASKS,
        _dataverse("HAM10000_images_part_1.zip", "3172585", "4639bfa73ab251610530a97c898e6e46"),
        _dataverse("HAM10000_images_part_2.zip", "3172584", "da43d6cc50f6613013be07e8986b384b"),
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
