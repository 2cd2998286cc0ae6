import pandas as pd

from jaxlesion.reporting.latex import tabular


def test_names_stay_text_and_intervals_join_their_figure():
    table = pd.DataFrame(
        {"A & B": [r"[\input{x}] 5%"], "AUC": [0.5], "AUC, low": [0.25], "AUC, high": [None]}
    )
    assert tabular(table).splitlines()[2:5:2] == [
        r"A \& B & AUC \\",
        r"{[}\textbackslash{}input\{x\}] 5\% & 0.500 {[}0.250, inf] \\",
    ]
