"""The members on a block of images, as the heads see them: run from the host, or traced into one program."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlesion.backbones.classifier import Classifier
from jaxlesion.data.masks import resized
from jaxlesion.localization.crop import crop
from jaxlesion.localization.localizer import locate
from jaxlesion.methods.head import Members, Outputs
from jaxlesion.methods.shift_ensemble import ShiftEnsemble
from jaxlesion.model import scorer
from jaxlesion.model.localization import crops
from jaxlesion.model.parts import Block, Fitted
from jaxlesion.posterior.ood import contrast
from jaxlesion.runtime.process import return_freed_memory
from jaxlesion.runtime.tensors import Arrays
from jaxlesion.shifting.ensemble import Scorer, at_once
from jaxlesion.shifting.views import default_chunk

if TYPE_CHECKING:
    from jaxlesion.model.model import Model


@dataclasses.dataclass(frozen=True, eq=False)
class _OnBlock(Members):
    """With several `folds`, a member's output for a view is the mean of theirs. The rest is the first's."""

    model: Model
    block: Block
    folds: Sequence[Fitted]

    @property
    def networks(self) -> dict[str, str]:
        return self.model.networks

    def inputs(self, name: str, fold: int = 0) -> Any:
        """What a member sees: the whole images, or the crops of that split's own localizer."""
        model, size = self.model, self.model.members[name].size
        if not model.crop_detail:
            return self.block[size]
        return self._crop(self.block[model.size * model.crop_detail], self._boxes[fold], size)

    @functools.cached_property
    def _boxes(self) -> list[Any]:
        return [self._locate(fold).boxes for fold in self.folds]

    @abc.abstractmethod
    def _locate(self, fold: Fitted) -> Any: ...

    @abc.abstractmethod
    def _crop(self, pixels: Any, boxes: Any, size: int) -> Any: ...


class Applied(_OnBlock):
    """Up to `BLOCK_IMAGES` images, through compiled programs."""

    def features(self, name: str) -> np.ndarray:
        variables = self.folds[0].weights.on_device(name)
        return scorer.features(self.model.members[name].backbone, variables, self.inputs(name))

    def pooled(self, ensemble: ShiftEnsemble) -> Outputs:
        score, count = self.scorer(share=ensemble.mode == "all"), len(self.block[self.model.size])
        largest = max(member.size for member in self.model.members.values())
        # One view costs nearly as much as a chunk, so these few are not asked for round by round.
        if count * max(map(len, ensemble.views)) <= scorer.chunk_views(largest):
            score = at_once(score, count, ensemble.views)
        return ensemble.pool(score, count, *self.model.class_weights)

    def embedding(self) -> np.ndarray:
        return np.hstack([self.features(name) for name in self.model.members])

    def heat_maps(self, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pixels that the first member sees, and the members' mean map for each image's class."""
        model, heat = self.model, []
        pixels = self.inputs(model.explaining[0])
        for name in model.explaining:
            classifier = Classifier(model.members[name].backbone, len(model.classes))
            variables = self.folds[0].weights.on_device(name)
            coarse = scorer.heat_maps(classifier, variables, self.inputs(name), classes)
            maps = np.stack([resized(own, pixels.shape[1:3]) for own in coarse])
            heat.append(maps.clip(0) / np.maximum(maps.max((1, 2), keepdims=True), 1e-12))
        return pixels, np.mean(heat, 0)

    def ood_inputs(self) -> Arrays:
        name, member = next(iter(self.model.members.items()))
        variables = self.folds[0].weights.on_device(name)
        return {
            "statistics": scorer.statistics(member.backbone, variables, self.block[member.size]),
            "contrast": contrast(self.block[self.model.size]),
        }

    def scorer(self, *, share: bool = False) -> Scorer:
        return_freed_memory()
        names = list(self.model.members)

        @functools.cache
        def views(name: str) -> list[scorer.Views]:
            backbone = self.model.members[name].backbone
            return [
                scorer.Views(backbone, fold.weights.on_device(name), self.inputs(name, number))
                for number, fold in enumerate(self.folds)
            ]

        return lambda member, rows, offsets: np.mean(
            [own.scores(rows, offsets, share=share) for own in views(names[member])], 0
        )

    def _locate(self, fold: Fitted) -> Any:
        return self.model.require_localizer().locate(
            fold.weights.localizer_on_device, self.block[self.model.size]
        )

    def _crop(self, pixels: Any, boxes: Any, size: int) -> Any:
        return crops(pixels, np.asarray(boxes), size)


class Traced(_OnBlock):
    """One image, inside a JAX program."""

    def features(self, name: str) -> jax.Array:
        return self.model.members[name].backbone.features(
            self.folds[0].weights.members[name], self.inputs(name)
        )

    def pooled(self, ensemble: ShiftEnsemble) -> Outputs:
        # The crops are cut here, and not inside the loop over views.
        each = [[self._softmax(name, n) for n in range(len(self.folds))] for name in self.model.members]

        def score(member: int, offsets: jax.Array, count: jax.Array) -> jax.Array:
            views = jnp.pad(offsets, ((0, 0), (1, 0)))
            return jnp.mean(jnp.stack([softmax(views, count) for softmax in each[member]]), 0)

        return ensemble.traced_pool(score, *self.model.class_weights)

    def ood_inputs(self) -> Arrays:
        name, member = next(iter(self.model.members.items()))
        return {
            "statistics": member.backbone.statistics(
                self.folds[0].weights.members[name], self.block[member.size]
            ),
            "contrast": contrast(self.block[self.model.size]),
        }

    def _softmax(self, name: str, fold: int) -> Callable[[jax.Array, jax.Array], jax.Array]:
        member, image, variables = (
            self.model.members[name],
            self.inputs(name, fold),
            self.folds[fold].weights.members[name],
        )
        chunk, classes = default_chunk(member.size, member.size), len(self.model.classes)
        return lambda views, count: scorer.softmax_of(
            member.backbone, classes, chunk, variables, image, views, count
        )

    def _locate(self, fold: Fitted) -> Any:
        return locate(
            self.model.require_localizer().localizer, fold.weights.localizer, self.block[self.model.size]
        )

    def _crop(self, pixels: Any, boxes: Any, size: int) -> Any:
        return crop(pixels, boxes, size)
