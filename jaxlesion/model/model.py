"""The fitted model: everything from pixels to a decision."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np
from PIL import Image

import jaxlesion
from jaxlesion.config.schema import SHIFT_MODES
from jaxlesion.data.hashes import among, perceptual_hashes
from jaxlesion.data.images import Picture, decode, opened, upright_size
from jaxlesion.data.intake.columns import Named
from jaxlesion.data.masks import to_mask
from jaxlesion.data.parallel import map_threads
from jaxlesion.errors import InputError
from jaxlesion.methods import SHIFTING
from jaxlesion.methods.head import Head, Members, Outputs
from jaxlesion.methods.shift_ensemble import ShiftEnsemble
from jaxlesion.model.localization import Localization
from jaxlesion.model.members import Applied
from jaxlesion.model.parts import Block, Fitted, Member, decoded_sizes, stack
from jaxlesion.model.prediction import Prediction, joined
from jaxlesion.model.scorer import BLOCK_IMAGES
from jaxlesion.posterior.calibration import borrowed
from jaxlesion.posterior.conformal import fewest_lesions
from jaxlesion.posterior.decision import Decision
from jaxlesion.posterior.probabilities import Posterior
from jaxlesion.runtime import plugins
from jaxlesion.runtime.lazy import pd
from jaxlesion.runtime.tensors import Arrays

# Ends the name of a method's results, or of a posterior, that takes age, sex and site.
WITH_METADATA = "_with_details"
# About this many views are scored between two updates of a progress bar.
_BLOCK_VIEWS = 8192

# Some images, as the members of any of a model's splits see them.
Images = Callable[[Sequence[Fitted]], Members]


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """Trained networks with their preprocessing, each method's head and the posterior.

    Attributes:
        classes: the K names, in the order of every array's last axis.
        columns: the classes of an ISIC submission, which may be more.
        size: the side of the images for the localizer, and for any member with no size of its own.
        licence: the terms of the training data.
        members: by name.
        folds: one for each split. Their outputs are averaged.
        named: the names that the run's config gave to a table's columns.
        takes_metadata: whether it is given age, sex and site.
    """

    classes: tuple[str, ...]
    columns: tuple[str, ...]
    size: int
    licence: str
    members: dict[str, Member] = dataclasses.field(repr=False)
    localization: Localization | None = dataclasses.field(repr=False)
    decision: Decision
    folds: tuple[Fitted, ...] = dataclasses.field(repr=False)
    named: Named = dataclasses.field(default_factory=dict, repr=False)
    takes_metadata: bool = False

    def predict(
        self,
        images: Any,
        *,
        shifts: str | None = None,
        method: str | None = None,
        metadata: Any = None,
        details: None = None,
    ) -> Prediction:
        """Classifies one image or several, each a path, a PIL image or a uint8 array.

        `method` is one that the run fitted, and `shifts` is "adaptive", "all" or "none". Both default to
        what the run used, except that naming `shifts` asks for the shift ensemble. `metadata` has a row for
        each image, with any of `age`, `sex` and `site`.
        """
        if details is not None:
            raise InputError("details= is now called metadata=.")
        model, images = self.using(shifts, method), _listed(images)
        blocks = model._blocks(images)
        if metadata is None:
            return model.predict_blocks(blocks)
        from jaxlesion.data.intake.metadata import given_metadata  # It imports pandas.

        table = given_metadata(metadata, len(images), self.named)
        return model.with_metadata().predict_blocks(blocks, lambda rows: table.iloc[rows])

    def embed(self, images: Any) -> np.ndarray:
        """`[N, D]`: the members' pooled features, side by side. Of several splits, the first's."""
        return np.concatenate([Applied(self, own, self.folds).embedding() for own in self._blocks(images)])

    def explain(self, images: Any) -> np.ndarray:
        """`[N, size, size]` in [0, 1]: where the members find their evidence for the most probable class."""
        return np.concatenate([self.explained(block)[1] for block in self._blocks(images)])

    def evaluate(self, folder: str | os.PathLike[str], output: Any = None, **options: Any) -> Any:
        """`jaxlesion.evaluate` for this model."""
        return jaxlesion.evaluate(self, folder, output, **options)

    def calibrate(self, folder: str | os.PathLike[str], output: Any = None, **options: Any) -> Model:
        """`jaxlesion.calibrate` for this model."""
        return jaxlesion.calibrate(self, folder, output, **options)

    def segment(self, images: Any) -> list[np.ndarray]:
        """A bool `[H, W]` mask at each image's own size. It is all True where no lesion was found."""
        self.require_localizer()
        masks = []
        for block in itertools.batched(_listed(images), BLOCK_IMAGES, strict=False):
            fields = self.fields(np.stack([decode(image, self.size) for image in block]))
            for image, field in zip(block, fields, strict=True):
                with opened(image) as picture:
                    masks.append(to_mask(field, upright_size(picture)))
        return masks

    def using(self, shifts: str | None = None, method: str | None = None) -> Model:
        """The same model, with another way of shifting or another method."""
        if shifts not in (None, *SHIFT_MODES):
            raise InputError(f"shifts is {shifts!r}. It must be one of {', '.join(SHIFT_MODES)}.")
        if not (shifts or method):
            return self
        method, heads = plugins.defined_name(method or SHIFTING), self.folds[0].heads
        if method not in heads:
            raise InputError(
                f"This model has no {method} method, only {', '.join(heads)}. "
                "Repeat its run with that among --config.methods."
            )
        if method == SHIFTING:
            return self.with_head(
                method, dataclasses.replace(self.ensemble, mode=shifts or self.ensemble.mode)
            )
        if shifts not in (None, "none"):
            raise InputError(
                f"The {method} method uses no shifts. Ask for it or for {shifts} shifts, not both."
            )
        return self.with_folds(method=method)

    def like(self, other: Model) -> Model:
        """With the method and the shift mode of another split's model, and like it in taking metadata."""
        method = other.folds[0].method
        model = self.using(other.ensemble.mode if method == SHIFTING else None, method)
        return model.with_metadata() if other.takes_metadata else model

    def with_head(self, method: str, head: Head) -> Model:
        folds = (dataclasses.replace(f, heads=f.heads | {method: head}, method=method) for f in self.folds)
        return dataclasses.replace(self, folds=tuple(folds))

    def with_folds(self, **changes: Any) -> Model:
        return dataclasses.replace(self, folds=tuple(dataclasses.replace(f, **changes) for f in self.folds))

    def has_seen(self, hashes: np.ndarray) -> np.ndarray:
        """Whether each of these perceptual hashes is that of an image that it was trained on."""
        seen = [among(hashes, fold.trained) for fold in self.folds if fold.trained is not None]
        return np.any([np.zeros(len(hashes), bool), *seen], 0)

    def having_seen(self, *hashes: np.ndarray) -> Model:
        """With more images that count as trained on."""
        folds = (dataclasses.replace(f, trained=np.concatenate([f.trained, *hashes])) for f in self.folds)
        return dataclasses.replace(self, folds=tuple(folds))

    def with_metadata(self) -> Model:
        if not all(fold.metadata for fold in self.folds):
            raise InputError(
                "This model takes no age, sex or site. Its training data must give some, "
                "and config.evaluate.metadata must be above 0."
            )
        return dataclasses.replace(self, takes_metadata=True)

    def decode(self, image: Picture) -> Block:
        return {size: decode(image, size) for size in self.sizes}

    def _blocks(self, images: Any) -> Iterator[Block]:
        for block in itertools.batched(_listed(images), self.block_size, strict=False):
            # One PIL image may be given twice, and two threads cannot both load it.
            opened_already = any(isinstance(image, Image.Image) for image in block)
            yield stack(list(map(self.decode, block)) if opened_already else map_threads(self.decode, block))

    def explained(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """What the members see of each image, and its heat map."""
        self.require_explaining()
        scores = self.outputs(functools.partial(Applied, self, block)).scores
        return Applied(self, block, self.folds).heat_maps(self.posterior.probabilities(scores).argmax(1))

    def predict_blocks(
        self, blocks: Iterable[Block], metadata: Callable[[slice], pd.DataFrame] | None = None
    ) -> Prediction:
        """`predict` for decoded images, at most `block_size` at a time. `metadata` gives theirs by place."""
        results, done = [], 0
        for block in blocks:
            rows = slice(done, done := done + len(block[self.size]))
            answers = self.answers(
                functools.partial(Applied, self, block), metadata(rows) if metadata else None
            )
            results.append(self.prediction(answers, perceptual_hashes(block[self.size])))
        return joined(results, self.classes)

    def outputs(self, images: Images, metadata: pd.DataFrame | None = None) -> Outputs:
        """Before calibration: the mean over the splits, each by its own method, weighed by any `metadata`."""
        shifted = [fold for fold in self.folds if fold.method == SHIFTING]
        # Splits that shift do so together, and so stop together.
        groups = [shifted] * bool(shifted) + [[fold] for fold in self.folds if fold not in shifted]
        each = [group[0].head.outputs(images(group)) for group in groups]
        scores = sum(
            len(group) / len(self.folds) * own.scores for group, own in zip(groups, each, strict=True)
        )
        if metadata is not None:
            logs = [
                fold.metadata.evidence(metadata, len(self.classes)) for fold in self.folds if fold.metadata
            ]
            scores = scores * np.exp(np.mean(logs, 0))
        return each[0]._replace(scores=scores)

    def answers(self, images: Images, metadata: pd.DataFrame | None = None) -> Arrays:
        """All that the model says of some images. A run, `predict` and an export all come through here."""
        outputs = self.outputs(images, metadata)
        known = [(fold.ood, images([fold]).ood_inputs()) for fold in self.folds if fold.ood]
        far: Any = sum(detector.distances(own["statistics"]) for detector, own in known) > len(known)
        ood = far | known[0][0].is_blank(known[0][1]["contrast"]) if known else outputs.shifts < 0
        answers = self.posterior.answers(outputs.scores, ood, self.decision.rule)
        agreeing = outputs.votes[np.arange(len(ood)), answers["label"]]
        return answers | {"disagreement": 1 - agreeing, "shifts": outputs.shifts}

    def prediction(self, answers: Arrays, hashes: np.ndarray | None = None) -> Prediction:
        """`hashes` are the images' perceptual hashes, which tell whether they were trained on."""
        ranked = zip(np.argsort(-answers["probabilities"], 1, "stable").tolist(), answers["set"], strict=True)
        return Prediction(
            classes=self.classes,
            labels=tuple(self.classes[index] for index in answers["label"]),
            balanced_labels=tuple(self.classes[index] for index in answers["balanced_label"]),
            sets=tuple(tuple(self.classes[k] for k in order if kept[k]) for order, kept in ranked),
            over_threshold=answers.get("over_threshold"),
            trained_on=np.zeros(len(answers["label"]), bool) if hashes is None else self.has_seen(hashes),
            **{
                name: answers[name]
                for name in ("probabilities", "scores", "disagreement", "shifts", "unfamiliar")
            },
        )

    def fields(self, pixels: np.ndarray) -> np.ndarray:
        """`[n, h, w]`, positive inside the lesion."""
        locate = self.require_localizer().locate
        return np.mean([locate(fold.weights.localizer_on_device, pixels).field for fold in self.folds], 0)

    @property
    def explaining(self) -> list[str]:
        """The members that have maps, and a head that was trained."""
        heads = {name: own["params"]["head"] for name, own in self.folds[0].weights.members.items()}
        return [n for n, own in self.members.items() if own.backbone.explains and heads[n]["kernel"].any()]

    def require_explaining(self) -> None:
        if not self.explaining:
            raise InputError(
                "A heat map needs a member that has feature maps and was trained for an epoch or more. "
                f"This model's are {', '.join(self.members)}."
            )

    def require_localizer(self) -> Localization:
        if not self.localization:
            raise InputError("This model has no localizer. Repeat its run with --config.localize.enabled.")
        return self.localization

    @property
    def networks(self) -> dict[str, str]:
        return {name: member.network for name, member in self.members.items()}

    @property
    def ensemble(self) -> ShiftEnsemble:
        """The head of the shifting method, which all splits share."""
        return cast(ShiftEnsemble, self.folds[0].heads[SHIFTING])

    @property
    def class_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """For the decision that adaptive shifting settles, and for each view's most probable class."""
        return self.decision.weights, self.posterior.weights("accuracy")

    @property
    def modes(self) -> list[str]:
        """What each split's outputs come from: a shift mode or another method, perhaps `WITH_METADATA`."""
        names = [self.ensemble.mode if fold.method == SHIFTING else fold.method for fold in self.folds]
        return [name + WITH_METADATA * self.takes_metadata for name in names]

    @property
    def mode(self) -> str:
        """The name of the posterior that is fitted to this model's outputs."""
        return "+".join(self.modes)

    @functools.cached_property
    def posterior(self) -> Posterior:
        """A shift mode that was not calibrated borrows from the run's own, and an average from its splits."""
        first = self.folds[0]
        if not first.posteriors:
            return self.decision.uncalibrated(adjusted=first.head.logit_adjusted)
        if self.mode in first.posteriors:
            return first.posteriors[self.mode]
        pairs = zip(self.folds, self.modes, strict=True)
        return borrowed([f.posteriors.get(own, next(iter(f.posteriors.values()))) for f, own in pairs])

    @property
    def positive(self) -> str | None:
        """The name of the class that is screened for."""
        return " or ".join(self.classes[k] for k in self.posterior.positives) or None

    @property
    def caveat(self) -> str:
        """Where the sets have no guarantee or there is no threshold, and why. Empty if all is guaranteed."""
        posterior, positive = self.posterior, self.positive
        lacks = f", and there is no threshold for {positive}" if positive else ""
        if not sum(posterior.lesions):
            return f"The run had no calibration rows: nothing is calibrated, sets hold all classes{lacks}."
        if self.mode not in self.folds[0].posteriors:
            if self.folds[1:]:
                return f"An average of several splits is not calibrated: its sets have no guarantee{lacks}."
            mode = self.mode.removesuffix(WITH_METADATA)
            return (
                f"The shift mode {mode} was not calibrated, so its sets have no guarantee{lacks}. "
                f"Repeat the run with --config.confidence.modes={mode}."
            )
        few = [name for name, sure in zip(self.classes, posterior.guaranteed, strict=True) if not sure]
        caveats = (
            [f"Sets have no guarantee for {', '.join(few)}: too few calibration lesions."] if few else []
        )
        if positive and posterior.positive_threshold is None:
            caveats.append(
                f"There is no threshold for {positive}: to guarantee a sensitivity of "
                f"{100 * posterior.sensitivity:g}% takes {fewest_lesions(posterior.sensitivity)} calibration "
                f"lesions, and it has too few ({sum(posterior.lesions[k] for k in posterior.positives)})."
            )
        return " ".join(caveats)

    @property
    def crop_detail(self) -> int:
        """Crops are cut from images of this many times `size`. 0 if the members see whole images."""
        return self.localization.detail if self.localization and self.localization.crop else 0

    @property
    def sizes(self) -> tuple[int, ...]:
        return decoded_sizes(self.size, list(self.members.values()), self.crop_detail)

    @property
    def block_size(self) -> int:
        whole = any(fold.method == SHIFTING for fold in self.folds) and self.ensemble.mode == "all"
        return block_size(len(self.ensemble.offsets) if whole else 1)


def block_size(views: int) -> int:
    """How many images to score together, if each takes this many views."""
    return min(max(_BLOCK_VIEWS // views, 1), BLOCK_IMAGES)


def _listed(images: Any) -> list[Picture]:
    one_array = isinstance(images, np.ndarray) and images.ndim < 4
    return [images] if one_array or isinstance(images, str | os.PathLike | Image.Image) else list(images)
