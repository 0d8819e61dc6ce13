"""The C harnesses that need nothing but a compiler. make/soundness.mk builds them with sanitizers and for arm64."""

import shutil

import pytest
from launch import TESTS, run


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("cc") and shutil.which("make")), reason="needs cc and make")
def test_the_core_checks_bounds_and_runs_on_threads(tmp_path):
    done = run(["make", "-j2", "check-native", f"NATIVE={tmp_path}"], {"LD_PRELOAD": ""}, 240, TESTS.parent)
    assert done.returncode == 0 and "bounds: right" in done.stdout and "6 threads: right" in done.stdout, done.stdout
