.PHONY: dist test-dist

# conda-forge's copy of glibc 2.28 to build against, and a Python whose headers need nothing of this system's.
OLD_GLIBC := $(abspath build/manylinux)
MACHINE := $(shell uname -m)
SYSROOT := $(OLD_GLIBC)/$(MACHINE)-conda-linux-gnu/sysroot
OLD_CC := $(CC) --sysroot=$(SYSROOT) -B$(SYSROOT)/usr/lib64 -L$(SYSROOT)/lib64
FREE_THREADED := $(abspath build/free-threaded)

$(OLD_GLIBC)/done: pyproject.toml
	micromamba create -y -q -p $(@D) -c conda-forge python=3.11 'pip>=25.1' sysroot_linux-$(MACHINE:x86_64=64)=2.28
	$(@D)/bin/python -m pip install -q --group dist
	touch $@

$(FREE_THREADED)/done:
	micromamba create -y -q -p $(@D) -c conda-forge python-freethreading
	touch $@

# The wheel is built from the sdist. It serves every MPI, and every Python with the GIL from 3.11 on.
dist: export PATH := $(OLD_GLIBC)/bin:$(PATH)
dist: $(OLD_GLIBC)/done
	rm -rf dist build/dist *.egg-info
	CC='$(OLD_CC)' LDSHARED='$(OLD_CC) -shared' CFLAGS=-Werror python -m build -o build/dist
	auditwheel repair --strip --only-plat --plat manylinux_2_28_$(MACHINE) -w dist build/dist/*.whl
	mv build/dist/*.tar.gz dist

INSTALL_AND_RUN := $(LIMIT) 900 sh tests/package/install_and_run.sh

# The git URL installs the last commit.
test-dist: dist $(FREE_THREADED)/done | $(VENV)/base.done
	$(INSTALL_AND_RUN) $(BIN)/python $(abspath dist)/*.whl served
	$(INSTALL_AND_RUN) $(BIN)/python git+file://$(CURDIR) served
	$(INSTALL_AND_RUN) $(FREE_THREADED)/bin/python $(abspath dist)/*.tar.gz passed
