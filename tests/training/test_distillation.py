import functools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxlesion
from jaxlesion.backbones.catalog import find
from jaxlesion.benchmarks.inputs.seeded import seeded_variables
from jaxlesion.config.schema import Augment, Recipe
from jaxlesion.training.classification import augmented, objective, training_classifier
from jaxlesion.training.distillation import Teacher, distillation_loss, teaching
from tests.runs import metrics, scores


def test_the_loss_is_the_kl_divergence():
    student, teacher = np.random.RandomState(0).randn(2, 5, 3).astype(np.float32)
    wanted = 9 * stats.entropy(special.softmax(teacher / 3, 1), special.softmax(student / 3, 1), axis=1)
    np.testing.assert_allclose(distillation_loss(student, teacher, 3.0), wanted, atol=1e-5)


@pytest.mark.slow
def test_the_teacher_sees_the_images_of_the_students_step():
    backbone, variables = find("tiny").sized(32), seeded_variables("tiny", 3)
    recipe, augment = Recipe(batch_size=4, mixup=0.4, teacher="a model", precision="float32"), Augment()
    student = training_classifier(backbone, 3, recipe)
    minimised, seen = (
        objective(student, variables, recipe, augment, 9),
        functools.partial(augmented, recipe, augment, 32),
    )
    batch = {
        "images": np.random.RandomState(0).randint(0, 256, (4, 32, 32, 3), np.uint8),
        "labels": np.arange(4),
    }
    earlier, taught = teaching(Teacher([backbone], [variables]), student, seen, jax.jit, 7)([batch] * 2, 4)
    normalised = minimised.prepared(jax.random.key(7), variables, taught, 5).batch["maps"]
    pixels = 255 * (np.asarray(normalised) * backbone.std + backbone.mean)
    np.testing.assert_allclose(taught["teacher"], jax.jit(student.logits)(variables, pixels), atol=1e-3)
    assert np.abs(earlier["teacher"] - taught["teacher"]).max() > 0.01


@pytest.mark.slow
def test_a_student_in_8_bits_is_scored_as_it_is_saved(run, finished, data, tmp_path):
    assert run("members=tiny", f"train.teacher={finished}", "train.bits=8") == 0
    workdir = tmp_path / "workdir"
    assert metrics(workdir)["balanced_accuracy"] > 0.5
    pd.testing.assert_frame_equal(*(pd.read_csv(own / "splits.csv") for own in (workdir, finished)))
    model = jaxlesion.load(workdir)
    kernel = model.folds[0].weights.members["tiny"]["params"]["head"]["kernel"]
    levels = 127 * kernel / np.abs(kernel).max(0)
    np.testing.assert_allclose(levels, levels.round(), atol=1e-4)
    predicted = model.predict([data / f"images/{image}.jpg" for image in scores(workdir).index])
    np.testing.assert_allclose(predicted.scores, scores(workdir), atol=1e-5)


def test_what_cannot_teach_is_refused(run, tmp_path, capsys):
    assert run(f"train.teacher={tmp_path / 'absent'}") == 2
    assert "There is no model at" in capsys.readouterr().err
    assert not (tmp_path / "workdir").exists()
