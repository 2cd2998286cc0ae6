import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
# Accelerators otherwise multiply float32 with fewer digits than the tests' tolerances allow.
jax.config.update("jax_default_matmul_precision", "highest")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXLESION_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds ham10000/, isic2018/, isic2019/ and tables/."""
    folder = os.environ.get("JAXLESION_TEST_DATA")
    if not folder:
        pytest.skip("JAXLESION_TEST_DATA is not set")
    return Path(folder)
