"""A methods paragraph from what ran, and how far the report meets TRIPOD+AI (BMJ 2024;385:e078378)."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from jaxlesion.model.pretrained import short_name
from jaxlesion.reporting.section import Section

Entry = Mapping[str, Any]

_PARAGRAPH, _AUTHORS = "The methods paragraph", "For the authors"
_STARTS = dict.fromkeys(("imagenet", "pretrained"), "its published weights") | {"random": "random weights"}
# Each item's number and topic, and what the report has towards it. It may be for the authors in part.
_ITEMS = (
    ("1-4", "Title, abstract, background and objectives", "", "All"),
    ("5", "Data", "Protocol", "Why these sources, and their dates"),
    ("6", "Participants", "The cohort", "Setting, eligibility and treatments"),
    ("7", "Data preparation", _PARAGRAPH, "Anything done before the files were given"),
    ("8", "Outcome", "The cohort", "How, by whom and how blindly the diagnoses were made"),
    ("9", "Predictors", _PARAGRAPH, "How the images were taken"),
    ("10", "Sample size", "The cohort, and any warning of small classes", "Why that size"),
    ("11", "Missing data", "The cohort", "Why values are missing"),
    ("12", "Analytical methods", _PARAGRAPH, "Why this model, and any settings that were tried"),
    ("13", "Class imbalance", _PARAGRAPH, ""),
    ("14", "Fairness", "Subgroups", "Which groups matter, and why"),
    ("15", "Model output", "Two decisions; Prediction sets", ""),
    ("16", "Training versus evaluation", "The cohort", "Differences in setting, eligibility and diagnosis"),
    ("17-19", "Ethical approval, open science, and patient and public involvement", "", "All"),
    ("20", "Participants: results", "The cohort", "Exclusions before the files were given"),
    ("21", "Model development", "The cohort", ""),
    ("22", "Model specification", "The model's file", "Where it can be had, and on what terms"),
    (
        "23",
        "Model performance",
        "Classes, and the sections after it",
        "Name any centre's column in evaluate.subgroups",
    ),
    ("24", "Model updating", "", "Any recalibration, with an evaluation of that model"),
    ("25-27", "Interpretation, limitations and usability", "", "All"),
)


def section(metrics: Entry) -> Section:
    items = pd.DataFrame(_ITEMS, columns=["Item", "Topic", "In this report", _AUTHORS])
    return Section("Methods, and TRIPOD+AI", paragraph(metrics), {"tripod-ai": items})


def paragraph(metrics: Entry) -> str:
    external = metrics["protocol"]["design"] == "external"
    parts = [_data(metrics), () if external else _training(metrics), _scoring(metrics), _statistics(metrics)]
    return " ".join(sentence for part in parts for sentence in part)


def _listed(items: Any) -> str:
    *most, last = map(str, items)
    return f"{', '.join(most)} and {last}" if most else last


def _data(metrics: Entry) -> Iterator[str]:
    data, protocol, sizes = metrics["data"], metrics["protocol"], metrics["splits"][0]["images"]
    patients = f" from {data['patients']:,} patients" if data["patients"] else ""
    classes = _listed(f"{name} {count:,}" for name, count in data["classes"].items())
    lesions = f"{'at most ' * bool(data['ungrouped'])}{data['lesions']:,} lesions"
    yield f"We used {data['images']:,} images of {lesions}{patients} ({classes})."
    if protocol["design"] == "external":
        yield (
            "They validated a finished model, which was not changed. Any image whose perceptual hash matched "
            "one that it was fitted on was left out, with the others of its lesion and patient."
        )
        return
    kept = (
        "keeping together the images of each known lesion or patient, and near-duplicates"
        if protocol["split_by"] == "lesion"
        else "image by image, so that one lesion could be in several parts"
    )
    if protocol["design"] == "cross-validation":
        yield (
            f"They were divided into {protocol['splits']} stratified folds, {kept}. Each fold was scored by "
            "a model that was fitted to the others, and the out-of-fold predictions were pooled. The final "
            f"model was fitted to {sizes['train']:,} images."
        )
        return
    parts = _listed(f"{part} ({count:,} images)" for part, count in sizes.items() if count)
    how = "in part or wholly as given with the data" if protocol["given_parts"] else "stratified by class"
    yield f"They were split into {parts}, {how}, {kept}."
    if protocol["splits"] > 1:
        yield f"Those are the first of {protocol['splits']} splits, each of which was scored on its own."


def _training(metrics: Entry) -> Iterator[str]:
    protocol, augment = metrics["protocol"], metrics["settings"]["augment"]
    recipes = protocol["recipes"]
    for (name, own), size in zip(recipes.items(), protocol["member_sizes"], strict=True):
        start = _STARTS.get(own["weights"], f"the weights of {short_name(own['weights'])}")
        if own["probe_below"] and not own["epochs"]:
            yield (
                f"{name} kept {start}, and its head was fitted to its features at {size} px by logistic "
                "regression, with classes weighted equally and a penalty chosen by grouped cross-validation "
                "within the training images."
            )
            continue
        if not own["epochs"]:
            yield f"{name} was used at {size} px with {start}, without training."
            continue
        chosen = own["choose_by"] != "last" and metrics["splits"][0]["images"].get("validation")
        epoch = (
            f"epoch with the best validation {own['choose_by'].replace('_', ' ')}" if chosen else "last epoch"
        )
        sizes = _listed(own["progressive"] or [size])
        yield (
            f"{name} started from {start}, and was trained at {sizes} px for {own['epochs']} epochs with "
            f"{own['frozen_stages']} stages frozen ({own['optimizer']}, peak learning rate "
            f"{own['learning_rate']:g}, batch {own['batch_size']}); the {epoch} was kept."
        )
        if own["teacher"]:
            yield f"It learnt the outputs of {short_name(own['teacher'])}, in place of the labels."
        if own["bits"] == 8:
            yield "Its kernels were then rounded to 8 bits."
    if not any(own["epochs"] for own in recipes.values()):
        return
    warped = {"rotation": augment["rotate"], "zoom": augment["zoom"], "translation": augment["translate"]}
    used = {
        "flips": augment["flip"],
        **({"random crops": True, "quarter turns": augment["rotate"]} if augment["crop"] else warped),
        "colour jitter": augment["colour"],
    }
    kinds = [kind for kind, on in used.items() if on and augment["enabled"]]
    kinds += ["mixup"] * any(own["mixup"] for own in recipes.values())
    yield f"Augmentation was by {_listed(kinds)}." if kinds else "There was no augmentation."
    if balance := next(iter(recipes.values()))["balance"]:
        yield (
            f"Images were drawn in proportion to their class's size to the power -{balance:g}, and the "
            "probabilities were corrected back to the prevalence."
        )


def _scoring(metrics: Entry) -> Iterator[str]:
    protocol, split = metrics["protocol"], metrics["splits"][0]
    fitted, method = split["calibration"], split["final"]["method"]
    seen = "Automatic crops of the lesions" if protocol["crops"] else "Whole images"
    how = {
        "shifting": f"the {protocol['pooling']} of the softmax outputs of {_listed(protocol['members'])}",
        "whale": "a softmax classifier on fused features, selected by the whale optimization algorithm",
        "probe": f"logistic regression on the features of {_listed(protocol['members'])}",
    }.get(method, f"the method {method}")
    if method == "shifting" and protocol["shifts"] != "none":
        early, turned = protocol["shifts"] == "adaptive", protocol["flips_and_rotations"]
        how += f" over {'up to ' * early}{protocol['views']} circularly shifted views"
        how += f"{' with flips or quarter turns' * turned}{', stopping once the class was settled' * early}"
    yield f"{seen} were converted to sRGB, resized to a square, and classified by {how}."
    if not sum(fitted["lesions"]):
        yield "The probabilities were not calibrated."
    elif protocol["design"] != "external":
        where = (
            "out-of-fold scores, those of the other folds for each fold"
            if protocol["design"] == "cross-validation"
            else f"the {_listed(fitted['parts'])} rows"
        )
        yield (
            f"A temperature, a correction of the prior and {fitted['coverage']:.0%} class-conditional "
            f"conformal sets were fitted on one image of each lesion, from {where}."
        )


def _statistics(metrics: Entry) -> Iterator[str]:
    if metrics["summary"] and (resamples := metrics["settings"]["evaluate"]["resamples"]):
        yield (
            f"95% intervals are from {resamples:,} draws of a Bayesian bootstrap over patients or, where "
            "those were not known, lesions. They leave out the chance in training."
        )
    versions = metrics["versions"]
    yield f"The software was jaxlesion {versions['jaxlesion']}, with JAX {versions['jax']}."
