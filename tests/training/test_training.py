import contextlib
import dataclasses

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from PIL import Image
from scipy import ndimage

from jaxlesion.backbones import weights
from jaxlesion.backbones.backbone import Backbone
from jaxlesion.backbones.catalog import find
from jaxlesion.backbones.classifier import Classifier
from jaxlesion.config.schema import Augment, Recipe
from jaxlesion.errors import InputError
from jaxlesion.runtime.checkpoints import Checkpoints
from jaxlesion.training import feeding, finetuning, loop, sampling
from jaxlesion.training.augment import DRAWS, augment, crop_choices, warp
from jaxlesion.training.classification import check, objective, optimizer, schedule, training_classifier
from jaxlesion.training.progressive import epoch_sizes
from jaxlesion.training.statistics import remeasured
from jaxlesion.training.step import ahead, make_step

TINY = find("tiny").sized(32)
NOTHING = Augment(flip=0, rotate=0, degrees=0, zoom=0, translate=0, colour=0)
LABELS = np.arange(32) % 2
IMAGES = (
    np.random.RandomState(0).randint(0, 150, (32, 32, 32, 3)) + 100 * LABELS[:, None, None, None]
).astype(np.uint8)


def recipe(**changes):
    return Recipe(**dict(epochs=3, batch_size=8, learning_rate=0.01, checkpoint_steps=3) | changes)


def step_for(variables, recipe, steps):
    return make_step(objective(training_classifier(TINY, 2, recipe), variables, recipe, Augment(), steps))


@pytest.fixture(scope="module")
def variables():
    return weights.with_new_head(TINY, weights.random(TINY, 0), 2)


def train(variables, folder, pixels=IMAGES.__getitem__, labels=LABELS, **changes):
    training, validation = feeding.Examples(pixels, LABELS), feeding.Examples(IMAGES.__getitem__, labels[:13])
    return finetuning.finetune(
        0,
        TINY,
        variables,
        recipe(**changes),
        Augment(),
        training,
        validation,
        name="tiny",
        checkpoints=Checkpoints(folder),
    )


def test_a_stopped_run_resumes_to_the_same_weights(variables, tmp_path):
    reads = []

    def pixels(rows):
        reads.append(rows)
        if len(reads) == 8:
            raise KeyboardInterrupt
        return IMAGES[rows]

    with pytest.raises(KeyboardInterrupt):
        train(variables, tmp_path / "stopped", pixels)
    resumed, history = train(variables, tmp_path / "stopped", pixels)
    assert len(reads) == 8 + 6 + 5, "steps 1 to 6 are not repeated; 5 reads try the result"
    whole, whole_history = train(variables, tmp_path / "whole")
    assert history == whole_history
    assert history["loss"][-1] < history["loss"][0] / 2
    jax.tree.map(np.testing.assert_array_equal, resumed, whole)


@pytest.mark.parametrize(
    ("epochs", "sizes"),
    [(6, [32, 32, 40, 40, 48, 48]), (4, [32, 40, 48, 48]), (2, [40, 48]), (1, [48]), (0, [])],
)
def test_progressive_sizes_share_the_epochs_and_end_on_the_last(epochs, sizes):
    assert epoch_sizes(TINY, recipe(epochs=epochs, progressive=(32, 40, 48))) == sizes


@pytest.mark.slow
def test_progressive_crops_have_their_epochs_size_and_resume(variables, tmp_path, monkeypatch):
    traced, reads = set(), []
    monkeypatch.setattr(
        "jaxlesion.training.classification.augment",
        lambda *given: traced.add((given[1].shape[1], given[3])) or augment(*given),
    )

    def sources(side):
        def pixels(rows):
            reads.append(side)
            if len(reads) == 9:
                raise KeyboardInterrupt
            return np.stack([Image.fromarray(image).resize((side, side)) for image in IMAGES[rows]])

        return feeding.Examples(pixels, LABELS)

    def trained(folder):
        examples = feeding.Examples(IMAGES.__getitem__, LABELS)
        settings = recipe(epochs=3, progressive=(36, 48)), Augment(crop=0.6)
        options = dict(name="tiny", checkpoints=Checkpoints(tmp_path / folder), sources=sources)
        return finetuning.finetune(0, TINY, variables, *settings, examples, examples, **options)[0]

    with pytest.raises(KeyboardInterrupt):
        trained("stopped")
    resumed, whole = trained("stopped"), trained("whole")
    assert (traced, reads[-12:]) == ({(48, 36), (64, 48)}, [48] * 4 + [64] * 8)
    jax.tree.map(np.testing.assert_array_equal, resumed, whole)


def test_a_network_whose_variables_fit_one_size_cannot_grow():
    class Flat(nn.Module):
        @nn.compact
        def __call__(self, images, train):
            return nn.Dense(4)(images.reshape(len(images), -1))

    check(TINY, recipe(progressive=(48,)))
    with pytest.raises(InputError, match="progressive has 48, and the variables of Flat fit only"):
        check(Backbone(Flat(), size=32), recipe(progressive=(32, 48)))


def test_images_that_fit_on_the_device_are_read_once_and_train_alike(variables, tmp_path, monkeypatch):
    reads = []
    streamed = train(variables, tmp_path / "streamed")
    monkeypatch.setattr(feeding, "device_bytes", lambda: 10 * IMAGES.nbytes)
    resident = train(variables, tmp_path / "resident", lambda rows: reads.append(len(rows)) or IMAGES[rows])
    assert reads[:-5] == [1, len(IMAGES)], "the last 5 reads try the result"
    jax.tree.map(np.testing.assert_array_equal, resident, streamed)


@pytest.mark.slow
@pytest.mark.parametrize(("room", "resident"), [(10, True), (2, False)])
def test_resident_steps_copy_nothing_from_the_host(variables, monkeypatch, room, resident):
    monkeypatch.setattr(feeding, "device_bytes", lambda: room * IMAGES.nbytes)
    start, step = step_for(variables, recipe(), 4)
    state, key = start(variables), jax.random.key(0)
    batches = feeding.feed(feeding.Examples(IMAGES.__getitem__, LABELS))(np.arange(32).reshape(4, 8))
    state, _ = step(key, state, next(batches))
    refused = pytest.raises(jax.errors.JaxRuntimeError, match="host-to-device")
    with contextlib.nullcontext() if resident else refused, jax.transfer_guard_host_to_device("disallow"):
        for batch in batches:
            state, _ = step(key, state, batch)


@pytest.mark.slow
def test_the_epoch_is_chosen_on_validation_rows(variables, tmp_path):
    """With the validation labels reversed, learning only does harm."""
    settings = dict(labels=1 - LABELS, choose_by="loss", schedule="constant", warmup=0.0)
    chosen, history = train(variables, tmp_path / "three", **settings)
    assert history["chosen_epoch"] == 1
    jax.tree.map(
        np.testing.assert_array_equal, chosen, train(variables, tmp_path / "one", epochs=1, **settings)[0]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rate", "fault"), [(1e30, "not finite"), (100.0, "the loss is .*, where guessing gives 0.693")]
)
def test_a_loss_that_blows_up_stops_the_run(variables, tmp_path, rate, fault):
    with pytest.raises(InputError, match=rf"{fault}.*train\.learning_rate"):
        train(variables, tmp_path, learning_rate=rate)


@pytest.mark.slow
def test_a_blow_up_in_the_last_step_stops_a_run_with_no_validation_and_its_repeat(variables, tmp_path):
    for _ in range(2):
        with pytest.raises(InputError, match="by step 1: the loss on its own training images"):
            train(variables, tmp_path, labels=LABELS[:0], epochs=1, batch_size=32, learning_rate=300.0)


def test_remeasured_statistics_make_scoring_match_training(variables):
    # A head that hands each feature on as a logit.
    head = {"kernel": np.eye(64, dtype=np.float32), "bias": np.zeros(64, np.float32)}
    classifier, variables = (
        Classifier(TINY, 64, frozen=2),
        variables | {"params": variables["params"] | {"head": head}},
    )
    fresh = remeasured(classifier, jax.jit, variables, [IMAGES, IMAGES], len(IMAGES))
    wanted, _ = jax.jit(classifier.train)(variables, IMAGES, jax.random.key(0))
    np.testing.assert_allclose(jax.jit(classifier.logits)(fresh, IMAGES), wanted, atol=1e-4)
    jax.tree.map(np.testing.assert_array_equal, *(own["batch_stats"]["stage1"] for own in (fresh, variables)))


def test_a_short_run_whose_statistics_lag_is_mended(variables, tmp_path):
    lagging = jax.tree.map(np.array, variables)
    lagging["batch_stats"]["stage4"]["unit"]["mean"][:32] = -1e4
    kept, _ = train(lagging, tmp_path, epochs=1, choose_by="last")
    assert (jax.jit(Classifier(TINY, 2).logits)(kept, IMAGES).argmax(1) == LABELS).all()


def test_an_unstable_epoch_that_wins_on_validation_gives_way_to_the_last(variables, tmp_path, monkeypatch):
    def spiking(*arguments):
        start, step = make_step(*arguments)

        def stepped(*inputs):
            state, loss = step(*inputs)
            state.variables["params"]["head"]["bias"] += np.float32(
                [{4: 50, 5: -50}.get(int(state.step), 0), 0]
            )
            return state, loss

        return start, stepped

    monkeypatch.setattr(loop, "make_step", spiking)
    kept, history = train(variables, tmp_path, labels=0 * LABELS, choose_by="accuracy")
    assert np.argmax(history["validation"]["accuracy"]) == 0
    assert history["chosen_epoch"] == 3
    assert np.abs(kept["params"]["head"]["bias"]).max() < 1


@pytest.mark.slow
def test_frozen_stages_keep_weights_and_statistics_and_bfloat16_keeps_float32_weights(variables):
    settings = recipe(frozen_stages=2, precision="bfloat16")
    start, step = step_for(variables, settings, 10)
    state, batch = start(variables), {"images": IMAGES[:8], "labels": LABELS[:8]}
    assert "bf16" in step.lower(jax.random.key(0), state, batch).as_text()
    for _ in range(2):
        state, _ = step(jax.random.key(0), state, batch)
    assert {leaf.dtype for leaf in jax.tree.leaves(state.variables)} == {np.dtype("float32")}
    for collection, stages in state.variables.items():
        for name, after in stages.items():
            same = jax.tree.leaves(jax.tree.map(np.array_equal, after, variables[collection][name]))
            assert set(same) == {name in ("stage0", "stage1")}, (collection, name)


def test_the_papers_sgd_with_a_faster_head():
    rule = optimizer(
        recipe(
            optimizer="sgd", learning_rate=1e-4, head_rate=20, schedule="constant", warmup=0, weight_decay=0
        ),
        9,
        {"stage4": 4, "head": 5},
    )
    ones = {"head": np.ones(1, np.float32), "stage4": np.ones(1, np.float32)}
    _, moments = rule.update(ones, rule.init(ones), ones)
    second, _ = rule.update(ones, moments, ones)
    np.testing.assert_allclose([second["stage4"][0], second["head"][0]], [-1.9e-4, -38e-4], rtol=1e-6)


def test_layer_wise_decay_and_the_heads_rate_scale_a_users_rule(variables):
    settings = recipe(optimizer=optax.sgd, learning_rate=8, layer_decay=0.5, head_rate=3, warmup=0)
    rule = objective(Classifier(TINY, 2), variables, settings, NOTHING, 9).rule
    ones = {name: np.ones(1, np.float32) for name in variables["params"]}
    steps, _ = rule.update(ones, rule.init(ones), ones)
    wanted = {"stage0": 0.5, "stage1": 1, "stage2": 2, "stage3": 4, "stage4": 8, "head": 24}
    assert {name: -step.item() for name, step in steps.items()} == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("name", "wanted"), [("constant", [1, 1, 1]), ("linear", [1, 0.75, 0]), ("cosine", [1, 0.853553, 0])]
)
def test_schedules(name, wanted):
    rate = schedule(recipe(schedule=name, learning_rate=1.0, warmup=0.2), 100)
    np.testing.assert_allclose([rate(step) for step in (0, 20, 40, 100)], [1 / 21, *wanted], atol=1e-6)


@pytest.mark.parametrize(("balance", "wanted"), [(0.0, [0.9, 0.1]), (0.5, [0.75, 0.25]), (1.0, [0.5, 0.5])])
def test_classes_are_drawn_as_the_prior_says(balance, wanted):
    labels = np.repeat([0, 1], [1800, 200])
    batches = sampling.epoch_batches(0, 0, labels, 10, balance)
    np.testing.assert_allclose(sampling.class_prior(labels, 2, balance), wanted)
    np.testing.assert_allclose(np.bincount(labels[batches.ravel()]) / 2000, wanted, atol=0.02)


def test_without_balancing_an_epoch_holds_every_row_in_a_new_order():
    first, second = (sampling.epoch_batches(0, epoch, LABELS[:30], 8, 0.0) for epoch in (0, 1))
    assert set(first.ravel()) == set(second.ravel()) == set(range(30))
    assert not np.array_equal(first, second)


def test_validation_undoes_the_sampling():
    """[0.6, 0.4] is [1/3, 2/3] for equal classes, and [9/11, 2/11] at the prevalence."""
    logits, prior, prevalence = np.log([[0.6, 0.4]] * 2 + [[0.9, 0.1]]), [0.75, 0.25], [0.9, 0.1]
    found = finetuning._validation_metrics(logits, np.array([1, 1, 0]), np.array(prior), np.array(prevalence))
    np.testing.assert_allclose(found, [1, 1 / 3, -np.log([2 / 3, 3 / 4]).mean()])


def test_warp_against_scipy():
    image, matrix, shift = IMAGES[0, :20], np.array([[0.9, -0.6], [0.5, 1.1]]), np.array([2.5, -3.0])
    centre = (np.array(image.shape[:2]) - 1) / 2
    offset = centre + shift - matrix @ centre
    wanted = [
        ndimage.affine_transform(c.astype(float), matrix, offset, order=1, mode="mirror")
        for c in np.moveaxis(image, -1, 0)
    ]
    np.testing.assert_allclose(warp(image, matrix, shift), np.stack(wanted), atol=0.01)


def test_flips_are_exact_and_all_four_occur():
    flipped = augment(
        jax.random.key(0), np.repeat(IMAGES[:1], 32, 0), dataclasses.replace(NOTHING, flip=0.5), 32
    )
    wanted = {np.flip(IMAGES[0], axes).astype(np.float32).tobytes() for axes in [(), 0, 1, (0, 1)]}
    assert {np.asarray(image).tobytes() for image in flipped} == wanted


def test_crops_against_pillow():
    settings, key = dataclasses.replace(NOTHING, crop=0.45, rotate=1.0), jax.random.key(0)
    draws = np.asarray(jax.random.uniform(key, (len(IMAGES), DRAWS)))
    images = IMAGES // 2 + 64  # Pillow clips between its two passes.
    found, boxes = augment(key, images, settings, 20), crop_choices(draws, settings)[0]
    for image, ours, box, draw in zip(images, found, boxes, draws, strict=True):
        resized = Image.fromarray(image).resize(
            (20, 20), Image.Resampling.BICUBIC, tuple(32 * box[[1, 0, 3, 2]])
        )
        np.testing.assert_allclose(ours, np.rot90(np.asarray(resized), int(4 * draw[2])), atol=1.5)


def test_crops_keep_to_their_areas_and_shapes_and_show_each_symmetry_alike():
    boxes, moves = crop_choices(np.random.RandomState(0).rand(8000, DRAWS), Augment(crop=0.45))
    height, width = (boxes[:, 2:] - boxes[:, :2]).T
    np.testing.assert_allclose([boxes.min(), boxes.max()], [0, 1], atol=1e-9)
    np.testing.assert_allclose([min(height * width), max(height * width)], [0.45, 1], atol=0.01)
    np.testing.assert_allclose([min(width / height), max(width / height)], [0.75, 1.1], atol=0.01)
    np.testing.assert_allclose(np.unique(moves, axis=0, return_counts=True)[1], [1000] * 8, rtol=0.1)


def test_gradients_are_clipped_by_their_norm_over_all_stages():
    settings = recipe(optimizer=optax.sgd, learning_rate=1, warmup=0, clip_norm=2.5)
    rule, gradients = (
        optimizer(settings, 9, {"stage0": 0, "head": 1}),
        {"stage0": np.float32(3), "head": np.float32(4)},
    )
    assert rule.update(gradients, rule.init(gradients))[0] == {"stage0": -1.5, "head": -2}


@pytest.mark.slow
def test_batches_that_are_prepared_ahead_train_alike(variables):
    settings, key = recipe(frozen_stages=2), jax.random.key(0)
    minimised = objective(training_classifier(TINY, 2, settings), variables, settings, Augment(crop=0.45), 9)
    (start, step), losses = make_step(minimised), []
    batches = [{"images": IMAGES[rows], "labels": LABELS[rows]} for rows in np.arange(24).reshape(3, 8)]
    for given in (batches, [batches[0], *ahead(minimised, key, variables, batches[1:], 1)]):
        state = start(variables)
        for batch in given:
            state, loss = step(key, state, batch)
        losses.append(float(loss))
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_mixup_blends_images_and_labels_by_one_share(variables):
    own = recipe(mixup=1.0)
    minimised = objective(training_classifier(TINY, 2, own), variables, own, NOTHING, 1)
    key, images = jax.random.key(0), np.broadcast_to(255 * LABELS[:8, None, None, None], (8, 32, 32, 3))
    batch = minimised.prepare(variables, {"images": images, "labels": LABELS[:8]}, key)
    white = np.where(LABELS[:8], batch["own"], 1 - batch["own"])
    assert 0.1 < white.std() < 0.45
    np.testing.assert_allclose(batch["maps"][:, 0, 0], TINY.normalised(255 * white[:, None]), atol=1e-5)
    biased = weights.with_new_head(TINY, variables, 2, np.log([0.2, 0.8]))
    wanted = -(white * np.log(0.8) + (1 - white) * np.log(0.2)).mean()
    assert jax.jit(minimised.loss)(biased, batch, key)[0] == pytest.approx(wanted, 1e-5)
