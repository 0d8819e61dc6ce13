.PHONY: bench-wrapper bench-fft

bench-wrapper: install
	$(LIMIT) 300 mpiexec -n 2 python benchmarks/wrapper.py

# mpi4py-fft builds against FFTW: libfftw3-dev on Debian.
bench-fft: install
	$(PIP) install -q mpi4py-fft
	$(LIMIT) 600 python benchmarks/fft.py
