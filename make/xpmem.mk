.PHONY: test-xpmem

# Checks the bindings against a real libxpmem: XPMEM_PREFIX's, or else conda-forge's, which needs micromamba.
test-xpmem: XPMEM_PREFIX ?= $(abspath build/xpmem)
test-xpmem: install $(VENV)/test.done
	test -e $(XPMEM_PREFIX)/include/xpmem.h || micromamba create -y -p $(XPMEM_PREFIX) -c conda-forge xpmem
	XPMEM_PREFIX=$(XPMEM_PREFIX) pytest -q tests/runtime/test_xpmem.py
