"""What the terminal and the report both say of a run, from the content of `metrics.json`."""

from collections.abc import Mapping, Sequence
from typing import Any

Entry = Mapping[str, Any]

FEWEST_LESIONS = 25
DECISIONS = {
    "class": "class, the most probable class",
    "balanced_class": "balanced_class, the most probable class for its prevalence",
    "argmax": "the largest score",
    "above 0.5": "a score above 0.5",
}


def leak(splits: Sequence[Entry]) -> str:
    """The mean share of test images whose lesion is in training. Without lesion ids there is only a bound."""
    least = sum(split["least_leak"] for split in splits) / len(splits)
    if all(split["leak"] is not None for split in splits):
        return f"{least:.1%}"
    return f"not known, but at least {least:.1%}" if least >= 0.0005 else "not known"


def small_classes(splits: Sequence[Entry]) -> str:
    """A warning, if some class has too few test lesions in a split."""
    results = [split["methods"]["final"]["per_class"] for split in splits if "methods" in split]
    fewest = {name: min(own[name]["lesions"] for own in results) for name in next(iter(results), ())}
    small = ", ".join(f"{name} ({count})" for name, count in fewest.items() if count < FEWEST_LESIONS)
    return small and (
        f"Too few test lesions to support a figure: {small}. With under {FEWEST_LESIONS}, a sensitivity can "
        "be off by 0.2 or more. Balanced accuracy and the macro averages weigh such a class like any other."
    )


def localizer_origin(localization: Entry) -> str:
    if localization["inherited"]:
        return "is the starting model's"
    masks = localization["training_masks"]
    return f"learnt from {masks:,} masks" if masks else "learnt without masks"


def control(methods: Entry) -> str | None:
    """What the paired differences are from, unless a lone method is all that there is to compare."""
    against = methods["final"]["difference"]["against"]
    first = methods["final"]
    same = all(own["confusion"] == first["confusion"] for own in methods.values())
    return None if against == "final" and len(methods) <= 2 and same else against


def by_decision(methods: Entry) -> tuple[dict[str, Entry], dict[str, Entry]]:
    """The methods that are scored by the run's own decision, and the final method under each decision."""
    own = {
        name: result for name, result in methods.items() if result["decision"] == methods["final"]["decision"]
    }
    finals = [methods["final"], *(result for name, result in methods.items() if name not in own)]
    return own, {result["decision"]: result for result in finals}
