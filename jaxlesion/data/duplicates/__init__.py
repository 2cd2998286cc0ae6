"""Near-duplicates, which a split must keep together: retakes of a lesion, and copies of a photograph."""

import json
import re
from collections.abc import Callable, Collection, Sequence

from jaxlesion.data import published
from jaxlesion.data.duplicates.retakes import find_retakes
from jaxlesion.data.images import ImageFile
from jaxlesion.runtime.files import remembered

# Each search's cache key. Change it with any change to what the search finds.
_RETAKES, _COPIES = "2", "copies 1"
_PUBLISHED_ID = re.compile(rf"ISIC_\d{{7}}(_downsampled)?|{published.GENERATED_PREFIX}\d{{7}}")
# ISIC 2019 gives no lesion for 8% of its images.
_MOST_UNGROUPED = 0.1


def near_duplicates(
    files: Sequence[ImageFile], digests: Sequence[str], ungrouped: Collection[str], notes: list[str]
) -> list[tuple[str, str]]:
    """Pairs of digests. What each search finds depends on the images' content alone, and is cached by it.

    `ungrouped` names the images that have neither a lesion id nor a patient id. A search that cannot be
    made is named in `notes`.
    """
    distinct = dict(sorted((d, f) for d, f in dict(zip(digests, files, strict=True)).items() if d))
    names = list(distinct)
    if len(names) < 2:
        return []

    def cached(key: str, search: Callable[[list[ImageFile]], list[tuple[int, int]]]) -> set[tuple[str, str]]:
        found = remembered(
            "duplicates", f"{key} {names}", lambda: json.dumps(search(list(distinct.values()))).encode()
        )
        return {(names[a], names[b]) for a, b in json.loads(found)}

    pairs = cached(_RETAKES, find_retakes)
    if _is_published(files, ungrouped):
        return sorted(pairs)
    try:
        from jaxlesion.data.duplicates.copies import find_copies
    except ImportError as error:
        # Another OpenCV package may have replaced ours with one that needs a screen's libraries.
        notes.append(
            f"Rotated and zoomed copies were not looked for ({error}). If there are any, scores will be "
            "too high. Install opencv-python-headless, and no other package of OpenCV."
        )
        return sorted(pairs)
    return sorted(pairs | cached(_COPIES, find_copies))


def _is_published(files: Sequence[ImageFile], ungrouped: Collection[str]) -> bool:
    """Whether these are the ISIC Archive's images or the demo's, among which are no augmented copies.

    Copies may have been numbered like the Archive's images, but then no table knows their lesions.
    """
    isic2018 = range(published.HAM_NUMBERS.start, published.HELD_OUT_NUMBERS.stop)
    unknown = sum(published.isic_number(image) not in isic2018 for image in ungrouped)
    return unknown <= _MOST_UNGROUPED * len(files) and all(_PUBLISHED_ID.fullmatch(file.id) for file in files)
