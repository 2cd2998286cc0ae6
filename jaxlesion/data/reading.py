"""A pass over the user's images in which one that cannot be read does not lose the others."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence

from jaxlesion.data.images import ImageFile, attempt
from jaxlesion.data.parallel import map_images
from jaxlesion.errors import InputError


@dataclasses.dataclass(frozen=True)
class Reading:
    """`read` and `failures` grow as the blocks are drawn."""

    files: Sequence[ImageFile]
    read: list[ImageFile] = dataclasses.field(default_factory=list)
    failures: list[str] = dataclasses.field(default_factory=list)

    def blocks[Decoded](
        self, decode: Callable[[ImageFile], Decoded], step: int, title: str
    ) -> Iterator[tuple[list[ImageFile], list[Decoded]]]:
        """Up to `step` files at a time, with what `decode` made of them. Raises if none can be read."""

        def readable() -> Iterator[Decoded]:
            results = map_images(lambda file: attempt(decode, file), self.files, title)
            for file, result in zip(self.files, results, strict=True):
                if isinstance(result, InputError):
                    self.failures.append(str(result))
                else:
                    self.read.append(file)
                    yield result

        decoded = readable()
        while block := list(itertools.islice(decoded, step)):
            yield self.read[-len(block) :], block
        if not self.read:
            raise InputError("\n".join(self.failures))

    def require_all(self) -> None:
        if self.failures:
            count = f"{len(self.failures):,} of {len(self.files):,} images were left out:"
            raise InputError("\n".join([count, *self.failures]))
