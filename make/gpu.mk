# The GPU checks run in $(PYTHON)'s own environment, since that has the CuPy and torch that suit the machine's driver,
# and with the mpiexec on its path. What else they need goes to build/gpu. Without a network, put those wheels in a
# folder and name it in WHEELS.
GPU_SITE := $(abspath build/gpu)
GPU_PATH := $(subst $(BIN):,,$(PATH))
GPU_NEEDS := cffi hypothesis ml_dtypes mpi4py numpy pytest setuptools
GPU_MISSING = import importlib.util as u, sys; print(*(n for n in sys.argv[1:] if not u.find_spec(n)))

.PHONY: test-gpu

test-gpu: export PATH := $(GPU_PATH)
test-gpu: export PYTHONPATH := $(abspath .):$(GPU_SITE)$(if $(PYTHONPATH),:$(PYTHONPATH))
test-gpu:
	missing=$$($(PYTHON) -c '$(GPU_MISSING)' $(GPU_NEEDS)); \
	test -z "$$missing" || $(PYTHON) -m pip install -q $(if $(WHEELS),--no-index --find-links $(WHEELS)) --target $(GPU_SITE) $$missing
	$(PYTHON) setup.py -q build_ext --inplace
	$(PYTHON) -m pytest -q -m gpu -rsP tests/cuda tests/torch_backend tests/halo tests/examples/test_maxcut.py
