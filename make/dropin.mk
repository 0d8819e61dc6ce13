.PHONY: test-mpi4py test-mpich-suite test-libraries bench-programs

LIBRARIES := $(abspath build/libraries)
# The one extension serves the Pythons and MPIs of conda-forge too.
in_conda = PYTHONPATH=$(abspath .) $(LIBRARIES)/$(1)/bin/python -m pytest -q -rs -m '' tests/dropin -k '$(2) or test_fortran'
CONDA_mpich := petsc4py 'h5py=*=mpi_mpich*'
CONDA_openmpi := 'lammps=*=cpu*openmpi*'

# Debian's source package of MPICH is unpacked and built outside the checkout. Elsewhere, name MPICH's own tarball.
MPICH_CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/acoll/mpich
MPICH_SOURCE ?= $(MPICH_CACHE)/source.tar.xz
MPICH_SUITE := $(MPICH_CACHE)$(abspath $(VENV))
OWN_APT := apt-get -qq -o Dir::Etc::SourceList=$(MPICH_CACHE)/sources.list -o Dir::Etc::SourceParts=- \
  -o Dir::State::Lists=$(MPICH_CACHE)/lists -o Dir::Cache=$(MPICH_CACHE)

test-mpi4py: install $(VENV)/portable.done
	pytest -q -m slow tests/dropin/test_mpi4py_suite.py

test-mpich-suite: install $(VENV)/portable.done $(MPICH_SUITE)/done
	TEST_MPICH_SUITE=$(MPICH_SUITE) pytest -q -m slow tests/dropin/test_mpich_suite.py

$(MPICH_CACHE)/source.tar.xz:
	mkdir -p $(@D)/lists/partial
	echo 'deb-src http://deb.debian.org/debian bookworm main' >$(@D)/sources.list
	cd $(@D) && $(OWN_APT) update && $(OWN_APT) source --download-only mpich && mv mpich_*.orig.tar.xz $@

# A few programs use what only MPICH has, and don't compile elsewhere.
$(MPICH_SUITE)/done: | $(MPICH_SOURCE) $(VENV)/base.done
	mkdir -p $(@D)
	tar -xf $(MPICH_SOURCE) -C $(@D) --strip-components=1 --wildcards '*/test/mpi'
	cd $(@D)/test/mpi && ./configure -q CC=mpicc CFLAGS='-O0 -w' --enable-strictmpi --disable-fortran --disable-cxx --disable-shared
	-for folder in coll comm topo; do $(MAKE) -sk -C $(@D)/test/mpi/$$folder; done
	test -x $(@D)/test/mpi/coll/allred
	touch $@

test-libraries: install $(VENV)/libraries.done $(LIBRARIES)/mpich.done $(LIBRARIES)/openmpi.done
	pytest -q -rs -m slow tests/dropin/test_libraries.py -k 'not (petsc4py or h5py or lmp)'
	$(call in_conda,mpich,petsc4py or h5py)
	$(call in_conda,openmpi,lmp)

$(LIBRARIES)/%.done:
	micromamba create -y -q -p $(LIBRARIES)/$* -c conda-forge $* $(CONDA_$*) mpi4py cffi pytest
	touch $@

# mpi4py-fft builds against FFTW: libfftw3-dev on Debian. Heat's own requirements would replace the tests' torch.
$(VENV)/libraries.done: | $(VENV)/test.done
	$(PIP) install -q mpi4py-fft pylops-mpi schwimmbad ipyparallel
	$(PIP) install -q --no-deps heat
	touch $@

bench-programs: install $(VENV)/libraries.done
	$(LIMIT) 900 python benchmarks/whole_programs.py programs --start-up
