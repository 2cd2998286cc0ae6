"""The tests' networks are tiny, so their time goes to tracing and compiling. This does less of both."""

import gc
import os

import jax
import threadpoolctl

from jaxlesion.training import finetuning, loop

# LLVM's quick settings. They allow it no rounding that the usual ones do not.
_XLA_FLAGS = (
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",
)


def set_environment(folder):
    """For the workers and their subprocesses. What the user has set stays."""
    os.environ.setdefault("XLA_FLAGS", " ".join(_XLA_FLAGS))
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{folder}/xla")
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # Each operation would carry pytest's deep stack through lowering.
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
    # Idle threads spin, on cores that the other workers need.
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ.setdefault(name, "1")


def apply_environment():
    """To this process, whose libraries were imported before it was set."""
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    least = float(os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", least)
    jax.config.update("jax_traceback_in_locations_limit", int(os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"]))
    threadpoolctl.threadpool_limits(int(os.environ["OMP_NUM_THREADS"]))
    gc.set_threshold(100_000)


def share_training_programs(patch):
    """Members with the same network and recipe take their steps with one traced program.

    A user's code is always traced afresh, since tests edit it.
    """
    make_objective, make_step, objectives, steps = finetuning.objective, loop.make_step, {}, {}

    def objective(classifier, variables, recipe, *rest):
        made, key = make_objective(classifier, variables, recipe, *rest), (classifier, recipe, *rest)
        ours = recipe.loss == "cross_entropy" and recipe.optimizer in ("adamw", "sgd")
        if not ours or classifier.backbone.fingerprint:
            return made
        return objectives.setdefault(key, made)

    def step(objective):
        if objective.loss not in steps:
            steps[objective.loss] = make_step(objective)
        return steps[objective.loss]

    patch.setattr(finetuning, "objective", objective)
    patch.setattr(loop, "make_step", step)
