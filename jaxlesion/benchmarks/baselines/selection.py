"""The baseline of the selection case: mealpy's whale search around scikit-learn's softmax classifier.

Its fitness counts errors plainly, which leads it to smaller subsets and so to quicker fits.
It is a script for another interpreter, since mealpy needs an older NumPy, so it imports nothing of ours.
It reads the arrays and settings in the file that its argument names, and prints its result as JSON.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight
from threadpoolctl import threadpool_limits


def search(task: dict[str, np.ndarray]) -> dict:
    whales, cores, timed, width = (
        int(task["whales"]),
        int(task["cores"]),
        int(task["timed"]),
        task["x"].shape[1],
    )
    weights, shares = (compute_sample_weight("balanced", task[name]) for name in ("y", "validation_y"))
    scaler = StandardScaler().fit(task["x"], sample_weight=weights)
    # In this order, taking a subset copies whole columns.
    x, validation = (
        np.asfortranarray(scaler.transform(task[name]), np.float32) for name in ("x", "validation_x")
    )
    scored: list[tuple[float, list[bool]]] = []

    def fitness(position: np.ndarray) -> float:
        mask = position > 0.5
        mask[position.argmax()] = True
        model = LogisticRegression(C=1 / (task["l2"] * len(x)), class_weight="balanced", tol=1e-3)
        wrong = model.fit(x[:, mask], task["y"]).predict(validation[:, mask]) != task["validation_y"]
        value = float(0.99 * np.average(wrong, weights=shares) + 0.01 * mask.mean())
        scored.append((value, mask.tolist()))
        return value

    # One fit on each core, with one thread each: products this thin gain little from more.
    with threadpool_limits(1):
        if task["mealpy"]:
            from mealpy import WOA, FloatVar

            bounds = FloatVar(lb=np.zeros(width), ub=np.ones(width))
            start = time.perf_counter()
            WOA.OriginalWOA(epoch=int(task["iterations"]), pop_size=whales).solve(
                {"obj_func": fitness, "bounds": bounds, "minmax": "min", "log_to": None},
                mode="thread" if cores > 1 else "single",
                n_workers=cores if cores > 1 else None,
                termination={"max_epoch": timed},
                seed=0,
            )
        else:
            start = time.perf_counter()
            with ThreadPoolExecutor(cores) as pool:
                list(pool.map(fitness, np.random.RandomState(0).rand(whales, width)))
    return {"seconds": time.perf_counter() - start, "calls": len(scored), "mask": min(scored)[1]}


if __name__ == "__main__":
    print(json.dumps(search(dict(np.load(sys.argv[1])))))
