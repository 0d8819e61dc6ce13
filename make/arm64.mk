# The whole package for arm64, under qemu-user: conda-forge's Python, and PyPI's wheels for the rest.
.PHONY: check-arm64

ARM64 := $(abspath build/arm64)
ARM64_PYTHON := $(ARM64)/prefix/bin/emulated
ARM64_WHEELS := --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --python-version 3.11 --only-binary :all:
ARM64_CALLS ?= 300
# Without the check that memory stays level, since qemu's own grows.
ARM64_STRESS = from faults.stress import *; Stress(MPI.COMM_WORLD, 0).run($(ARM64_CALLS)); print("no wrong byte")
ARM64_TESTS ?= tests/runtime/test_shared_arrays.py -k 'across_a_fork or grandchild'

# Without binfmt_misc an arm64 program can't start another. So Python is a script, and the launcher is the host's.
# `pip install --target` would drop MPICH's libraries.
$(ARM64_PYTHON): | $(VENV)/base.done
	micromamba create -y -q -p $(ARM64)/prefix --platform linux-aarch64 -c conda-forge python=3.11
	$(PIP) install -q --target $(ARM64)/wheels $(ARM64_WHEELS) --group portable 'setuptools>=77' cffi mpi4py numpy
	$(PIP) download -q -d $(ARM64)/mpich $(ARM64_WHEELS) mpich
	cd $(ARM64)/mpich && python -m zipfile -e *.whl . && cp -R *.data/data/lib $(ARM64)/prefix
	$(PIP) install -q --target $(ARM64)/launcher mpich
	ln -sf $(ARM64)/launcher/bin/mpiexec.hydra $(@D)/mpiexec
	ln -sf $(ARM64)/launcher/bin/hydra_pmi_proxy $(@D)
	printf '%s\n' '#!/bin/sh' 'export PYTHONPATH=$(ARM64)/tree:$(ARM64)/wheels:$$PYTHONPATH' \
	  'exec qemu-aarch64 -0 $@ $(@D)/python3.11 "$$@"' >$@
	chmod +x $@

# qemu has no CMA, and MPICH doesn't probe for it.
check-arm64: export MPIR_CVAR_CH4_CMA_ENABLE := 0
check-arm64: export QEMU_LD_PREFIX ?= /usr/aarch64-linux-gnu
check-arm64: export TEST_PATIENCE := 10
check-arm64: install $(VENV)/portable.done
	$(call need,aarch64-linux-gnu-gcc,gcc-aarch64-linux-gnu libc6-dev-arm64-cross)
	$(call need,qemu-aarch64,qemu-user)
	$(MAKE) $(addprefix $(NATIVE)/arm64/,bounds kernels threads windows) $(ARM64_PYTHON)
	PYTHONPATH=.:tests:tests/support python tests/native/judge_kernels.py qemu-aarch64 $(NATIVE)/arm64/kernels
	qemu-aarch64 $(NATIVE)/arm64/bounds
	qemu-aarch64 $(NATIVE)/arm64/threads 500
	qemu-aarch64 $(NATIVE)/arm64/windows
	$(call copy_tree,$(ARM64)/tree)
	cd $(ARM64)/tree && CC=aarch64-linux-gnu-gcc LDSHARED='aarch64-linux-gnu-gcc -shared' CFLAGS=-Werror \
	  $(ARM64_PYTHON) setup.py -q build_ext --inplace
	cd $(ARM64)/tree && PYTHONPATH=tests:tests/support $(LIMIT) 1800 $(ARM64)/prefix/bin/mpiexec -n 3 \
	  $(ARM64_PYTHON) -m mpi4py -c '$(ARM64_STRESS)'
	cd $(ARM64)/tree && $(ARM64_PYTHON) -m pytest -q $(ARM64_TESTS)
