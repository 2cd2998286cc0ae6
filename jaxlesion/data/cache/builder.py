"""The tensorflow-datasets builder that stores decoded images. Importing it takes seconds."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.writer import ExampleWriter

from jaxlesion.data.cache import records
from jaxlesion.data.images import ImageFile, try_decode
from jaxlesion.data.parallel import map_images
from jaxlesion.errors import InputError

# tfds holds a whole shard in memory while it writes it.
_SHARD_BYTES = 128 << 20
_LISTED = 10


class LesionImages(tfds.core.ShardBasedBuilder):
    """Square RGB images in the order of `files`.

    Built by shards, since `GeneratorBasedBuilder` shuffles, and calls on TensorFlow past 1000 MiB.
    """

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, files: Sequence[ImageFile], size: int, folder: Path) -> None:
        self._files, self._size = files, size
        super().__init__(data_dir=folder, file_format="tfrecord")

    def _info(self) -> tfds.core.DatasetInfo:
        pixels = tfds.features.Tensor(shape=(self._size, self._size, 3), dtype=np.uint8, encoding="bytes")
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict({"pixels": pixels}))

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list[Any]]:
        # Shards are written one after another, so they can draw on one stream.
        examples = self._examples()
        length = max(1, _SHARD_BYTES // (3 * self._size**2))
        starts = range(0, len(self._files), length)
        return {
            "images": [lambda: itertools.islice(examples, length) for _ in starts[1:]] + [lambda: examples]
        }

    def _example_writer(self) -> ExampleWriter:
        return _Writer(self.info.file_format)

    def _examples(self) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
        """After a bad image it stores no more, but looks on, so that one error lists them all."""
        errors = []
        decoded = map_images(lambda file: try_decode(file, self._size), self._files, "Decoding images")
        with contextlib.closing(decoded):
            for row, pixels in enumerate(decoded):
                if isinstance(pixels, InputError):
                    errors.append(str(pixels))
                elif not errors:
                    yield row, {"pixels": pixels}
        if errors:
            count = [f"{len(errors):,} images cannot be used:"] if errors[1:] else []
            more = ["`jaxlesion inspect` lists the rest."] if errors[_LISTED:] else []
            mend = "To go on without an image, remove it and set --config.data.skip_missing=True."
            raise InputError("\n".join([*count, *errors[:_LISTED], *more, mend]))


class _Writer(ExampleWriter):
    """tfds's own writer of TFRecord files needs TensorFlow, and ArrayRecord does not run on Windows."""

    def write(self, path: os.PathLike[str], examples: Iterable[tuple[Any, bytes]]) -> None:
        with open(path, "wb") as file:
            for _, example in examples:
                records.write(file, example)
