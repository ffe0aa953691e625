import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def tiny():
    return Path(__file__).with_name("tiny")


@pytest.fixture(scope="session")
def upstream():
    """The benchmark's own data, which is not ours to ship."""
    beside = Path(__file__).parents[4] / "shared" / "tau2-retail"
    folder = Path(os.environ.get("QUARTERDECK_TAU2_RETAIL") or beside)
    if "QUARTERDECK_TAU2_RETAIL" not in os.environ and not folder.is_dir():
        pytest.skip("set QUARTERDECK_TAU2_RETAIL to a folder of τ²-bench's retail data")
    return folder
