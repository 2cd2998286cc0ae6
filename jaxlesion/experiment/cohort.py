"""Who is in a study: the flow of images, lesions and patients, and each subset's characteristics."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxlesion.config.schema import Config
from jaxlesion.data.catalog import Catalog
from jaxlesion.data.intake.files import ROUTINE
from jaxlesion.evaluation.subgroups import categories


def columns(catalog: Catalog, rows: np.ndarray, config: Config) -> pd.DataFrame:
    """Sex, age, site and the columns of `evaluate.subgroups`."""
    known = catalog.metadata_of(rows)[["sex", "age", "site"]]
    named = [name for name in config.evaluate.subgroups if name not in known]
    return pd.concat([known, catalog.kept.reindex(index=known.index, columns=named)], axis=1)


def describe(catalog: Catalog, subsets: Mapping[str, np.ndarray], config: Config) -> dict[str, Any]:
    """`subsets` has the catalog's rows by name. Characteristics count images."""
    everything = np.arange(len(catalog.rows))
    subsets = {"all": everything} | {name: rows for name, rows in subsets.items() if len(rows)}
    known = columns(catalog, everything, config).dropna(axis=1, how="all")
    kinds = {"class": catalog.rows["label"].astype(pd.CategoricalDtype(catalog.classes))}
    kinds |= {name: categories(known[name]) for name in known}

    def one(rows: np.ndarray) -> dict[str, Any]:
        own, ages = (
            catalog.rows.iloc[rows],
            known.get("age", pd.Series(np.nan, known.index)).iloc[rows].dropna(),
        )
        return {
            "images": len(rows),
            "lesions": own["lesion"].nunique(),
            "patients": own["image"].map(catalog.patient_ids).nunique() or None,
            "age_quartiles": ages.quantile([0.25, 0.5, 0.75]).tolist() if len(ages) else None,
            "counts": {
                name: own.iloc[rows].value_counts(sort=False).to_dict() for name, own in kinds.items()
            },
        }

    return {
        "left_out": {why: len(names) for why, names in catalog.left_out.items() if why not in ROUTINE},
        "subsets": {name: one(rows) for name, rows in subsets.items()},
    }
