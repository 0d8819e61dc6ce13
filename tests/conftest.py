"""The mark `gpu` skips a test on a machine without one."""

import pytest
from cuda_kit import real_gpus


@pytest.hookimpl(trylast=True)  # After deselection, so that only a run with such tests looks for a GPU.
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not real_gpus():
            item.add_marker(pytest.mark.skip("needs CuPy and a CUDA GPU"))
