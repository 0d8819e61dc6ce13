.PHONY: figures

# Rewrites the figures of docs/performance.md; SECTIONS picks some. mpi4py-fft needs FFTW: libfftw3-dev on Debian.
figures: install $(VENV)/libraries.done
	$(MAKE) MPI=mpich install
	$(MAKE) MPI=impi-rt install
	python benchmarks/figures.py $(SECTIONS) --folders .venv/bin .venv-mpich/bin .venv-impi-rt/bin
