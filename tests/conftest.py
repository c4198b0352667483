import os
import tempfile

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _own_cache():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RXDSL_CACHE_DIR"] = folder
        yield
