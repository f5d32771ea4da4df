import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    folder = os.environ.get("FRAMEJURY_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FRAMEJURY_TEST_DATA does not name the folder of reference data")
    return Path(folder).resolve()
