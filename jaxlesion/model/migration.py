"""Model files of earlier formats, brought to today's. The probabilities stay the same."""

import dataclasses
from typing import Any

from jaxlesion.posterior.conformal import fewest_lesions
from jaxlesion.posterior.probabilities import Posterior
from jaxlesion.runtime.tensors import Arrays


def from_format_1(tree: Arrays, fields: dict[str, Any]) -> tuple[Arrays, dict[str, Any]]:
    shifting, decision = dict(fields["shifting"]), dict(fields["decision"])
    shifting["flips_and_rotations"] = shifting.pop("turns")
    decision["logit_adjustment"] = decision.pop("lean")
    splits = []
    for number, method in enumerate(fields["methods"]):
        arrays, heads = tree[str(number)], {"shifting": shifting}
        arrays["ood"] = arrays.pop("familiar")
        if "head" in arrays:
            arrays["heads"], heads["whale"] = (
                {"whale": arrays.pop("head")},
                {"extractors": fields["extractors"]},
            )
        posteriors = {mode: _posterior(decision, own) for mode, own in fields["calibrations"][number].items()}
        splits.append(
            {"method": method, "heads": heads, "posteriors": posteriors, "metadata": fields["odds"][number]}
        )
    members = {name: {"network": own, "size": fields["size"]} for name, own in fields["networks"].items()}
    localization = (own := fields["localization"]) and own | {"backbone": {"network": own["network"]}}
    return tree, fields | {
        "localization": localization,
        "decision": decision,
        "members": members,
        "splits": splits,
    }


def _posterior(decision: dict[str, Any], calibration: dict[str, Any]) -> dict[str, Any]:
    """A threshold without a guarantee is dropped."""
    own = Posterior(decision["prior"], decision["prevalence"], **calibration)
    sure = sum(own.lesions[k] for k in own.positives) >= fewest_lesions(own.sensitivity)
    return dataclasses.asdict(own.screening(own.positive_threshold if sure else None))
