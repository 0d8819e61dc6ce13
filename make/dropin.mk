.PHONY: test-mpi4py test-libraries bench-programs

LIBRARIES := $(abspath build/libraries)
TEST_LIBRARIES := -m pytest -q -rs -m slow tests/dropin/test_libraries.py -k

test-mpi4py: install $(VENV)/portable.done
	pytest -q -m slow tests/dropin/test_mpi4py_suite.py

# PETSc and parallel HDF5 come from conda-forge, with a Python and an MPICH of their own. The one extension serves both.
test-libraries: install $(VENV)/libraries.done $(LIBRARIES)/done
	python $(TEST_LIBRARIES) 'not (petsc4py or h5py)'
	PYTHONPATH=$(abspath .) $(LIBRARIES)/bin/python $(TEST_LIBRARIES) 'petsc4py or h5py'

$(LIBRARIES)/done:
	micromamba create -y -q -p $(LIBRARIES) -c conda-forge python petsc4py 'h5py=*=mpi_mpich*' mpich mpi4py cffi pytest
	touch $@

# mpi4py-fft builds against FFTW: libfftw3-dev on Debian. Heat's own requirements would replace the tests' torch.
$(VENV)/libraries.done: | $(VENV)/test.done
	$(PIP) install -q mpi4py-fft pylops-mpi
	$(PIP) install -q --no-deps heat
	touch $@

bench-programs: install $(VENV)/libraries.done
	$(LIMIT) 900 python benchmarks/whole_programs.py programs --start-up
