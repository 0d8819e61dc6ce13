.PHONY: figures

# Rewrites docs/performance.md and the README's figures; SECTIONS picks some.
# mpi4py-fft needs FFTW: libfftw3-dev on Debian.
figures: install $(VENV)/libraries.done
	$(MAKE) MPI=mpich install
	$(MAKE) MPI=impi-rt install
	python benchmarks/figures.py $(SECTIONS)
