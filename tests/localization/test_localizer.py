import functools

import jax
import numpy as np
import pytest
from PIL import Image, ImageDraw

from jaxlesion.backbones import weights
from jaxlesion.backbones.catalog import find
from jaxlesion.benchmarks.cases import localization as benchmark
from jaxlesion.data.generated import draw_dataset
from jaxlesion.errors import InputError
from jaxlesion.localization.filters import radii
from jaxlesion.localization.localizer import SIDE, Localizer, Stem, decide, locate, refine, steps
from jaxlesion.localization.overlap import overlap
from jaxlesion.localization.targets import derive
from jaxlesion.localization.training import fit
from jaxlesion.runtime.checkpoints import Checkpoints

SIZE, HELD_OUT = 64, 8
STEM = Stem(find("tiny"), 2)
LOCALIZER = Localizer(STEM)


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    folder = draw_dataset(tmp_path_factory.mktemp("drawn") / "data", lesions=120, size=SIZE, seed=0)
    return [
        np.stack([Image.open(f) for f in sorted((folder / name).iterdir())]) for name in ("images", "masks")
    ]


@pytest.fixture(scope="module")
def held_out(drawn):
    return [array[-HELD_OUT:] for array in drawn]


@pytest.fixture(scope="module")
def fitted(drawn, tmp_path_factory):
    images, masks = drawn
    stem = STEM.own(weights.random(STEM.backbone, 0))

    def fitted(*, seed=0, count=128, with_masks=True, steps=150, stem=stem, **options):
        read_masks = (lambda rows: masks[:count][rows].astype(np.float32)) if with_masks else None
        options["checkpoints"] = Checkpoints(tmp_path_factory.mktemp("checkpoints"))
        return fit(
            seed, LOCALIZER, stem, images[:count].__getitem__, count, read_masks, steps=steps, **options
        )

    return fitted


@pytest.fixture(scope="module")
def variables(fitted):
    return fitted()


@pytest.mark.slow
@pytest.mark.parametrize("rate", [30.0, 1e4, 1e30])
def test_a_fit_that_diverges_is_refused(fitted, rate):
    with pytest.raises(InputError, match="localizer diverged"):
        fitted(steps=6, learning_rate=rate)


@pytest.mark.slow
def test_a_stem_that_overflows_is_refused(fitted):
    stem = jax.tree.map(lambda leaf: 1e30 * leaf, STEM.own(weights.random(STEM.backbone, 0)))
    with pytest.raises(InputError, match=r"loss is not finite.*localize\.network"):
        fitted(stem=stem)


def dice(predicted, masks):
    return np.mean([overlap(np.asarray(p) > 0, mask)[0] for p, mask in zip(predicted, masks, strict=True)])


def cluttered(images, kind):
    def one(image):
        picture = Image.fromarray(image)
        pen = ImageDraw.Draw(picture)
        if kind == "hair":
            for line in ((0, 5, 63, 40), (10, 63, 30, 0), (0, 58, 63, 50)):
                pen.line(line, (40, 28, 24))
        if kind == "ruler":
            for y in range(8, 56, 4):
                pen.line((2, y, 7, y), (20, 20, 20))
        return np.where((radii(SIZE)[..., None] > 1.05) & (kind == "corners"), 8, picture)

    return np.stack([one(image) for image in images])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["clean", "corners", "hair", "ruler"])
def test_finds_unseen_lesions(variables, held_out, kind):
    images, masks = held_out
    lesions = locate(LOCALIZER, variables, cluttered(images, kind))
    assert dice(lesions.field, masks) > 0.93
    assert not lesions.fallback.any()
    for (top, left, bottom, right), mask in zip(np.asarray(lesions.boxes) * SIZE, masks, strict=True):
        assert mask[round(top) : round(bottom), round(left) : round(right)].sum() > 0.99 * mask.sum()
        assert (bottom - top) * (right - left) < 2.6 * mask.sum()


@pytest.mark.parametrize("kind", ["clean", "corners", "hair", "ruler"])
def test_derived_targets_follow_the_lesion(held_out, kind):
    images, masks = held_out
    assert dice(jax.jit(derive)(cluttered(images, kind))[0], masks) > 0.85


def test_a_blank_image_gives_a_target_of_no_weight():
    targets, trust = jax.jit(derive)(
        np.repeat(np.uint8([0, 200]), 4 * SIZE * SIZE * 3).reshape(8, SIZE, SIZE, 3)
    )
    assert not targets.any()
    assert not trust.any()


@pytest.mark.slow
@pytest.mark.slowest
def test_learns_without_masks(fitted, held_out):
    images, masks = held_out
    assert dice(locate(LOCALIZER, fitted(with_masks=False), images).field, masks) > 0.88


@pytest.mark.slow
def test_fitting_on_four_images_depends_on_the_seed_alone(fitted):
    first, again, other = (jax.tree.leaves(fitted(seed=seed, count=4, steps=3)) for seed in (1, 1, 2))
    assert all(map(np.array_equal, first, again, strict=False))
    assert not all(map(np.array_equal, first, other, strict=False))


@pytest.mark.slow
def test_blank_images_fall_back_and_leave_their_batch_alone(variables, held_out):
    images = held_out[0].copy()
    before = locate(LOCALIZER, variables, images)
    images[:3] = np.uint8([[0, 0, 0], [255, 255, 255], [200, 150, 120]])[:, None, None]
    after = locate(LOCALIZER, variables, images)
    assert after.fallback.tolist() == [True] * 3 + [False] * 5
    assert (after.field[:3] > 0).all()
    assert after.boxes[:3].tolist() == [[0, 0, 1, 1]] * 3
    np.testing.assert_array_equal(after.field[3:], before.field[3:])


def test_empty_whole_and_faint_masks_fall_back(held_out):
    images, masks = (array[:5] for array in held_out)
    fused = masks * np.float32([1, 1, 0, 0.01, 1])[:, None, None]
    pictures = jax.jit(refine, static_argnums=0)(LOCALIZER, fused)
    assert all(np.isfinite(picture).all() for picture in pictures.values())
    pictures["contour"] = pictures["contour"].at[0].set(-1).at[1].set(1)
    lesions = jax.jit(decide, static_argnums=0)(LOCALIZER, images, pictures)
    assert lesions.fallback.tolist() == [True] * 4 + [False]
    assert lesions.boxes[:4].tolist() == [[0, 0, 1, 1]] * 4


@pytest.mark.slow
def test_an_odd_size_gives_the_same_lesions_step_by_step(variables, held_out):
    images, masks = held_out
    smaller = np.stack([Image.fromarray(image).resize((53, 53)) for image in images])
    pictures = steps(LOCALIZER, variables, smaller)
    assert list(pictures) == ["fused", "stretched", "opened", "otsu", "contour"]
    assert dice(pictures["contour"], masks) > 0.93


@pytest.mark.slow
@pytest.mark.parametrize("size", [32, 299, 1024])
def test_any_size_gives_a_field_of_bounded_size(variables, size):
    images = jax.ShapeDtypeStruct((2, size, size, 3), np.uint8)
    assert jax.eval_shape(functools.partial(locate, LOCALIZER), variables, images).field.shape == (
        2,
        SIDE,
        SIDE,
    )


@pytest.mark.slow
def test_the_benchmark_agrees_with_scikit_image(variables, held_out, monkeypatch):
    monkeypatch.setattr(benchmark, "ROUNDS", 1)
    rows = benchmark.run(LOCALIZER, variables, held_out[0])
    assert [row["case"] for row in rows] == ["localization"] * 2
    assert all(row["difference"] < 1e-3 for row in rows)
