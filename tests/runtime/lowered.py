"""Reads the text of lowered programs."""

import re


def precisions(text):
    """The operands' type and the precision of each product and convolution."""
    lines = re.findall(r"stablehlo\.(?:dot_general|dot|convolution)\b.*", text)
    return {
        (
            re.search(r": \(tensor<(?:\S+x)?(\w+)>", line)[1],
            "HIGHEST" if line.count("HIGHEST") == 2 else "DEFAULT",
        )
        for line in lines
    }
