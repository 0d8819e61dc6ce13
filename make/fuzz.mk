# Fuzzing of the readers of files and messages. It is not part of CI. A file that fails is left in build/fuzz.
FUZZ_SECONDS ?= 60
FUZZ_FLAGS = -max_total_time=$(FUZZ_SECONDS) -timeout=20 -artifact_prefix=build/fuzz/

.PHONY: fuzz

fuzz: install
	$(PIP) install -q atheris
	mkdir -p build/fuzz
	$(BIN)/python tests/fuzz/fuzz_tables.py $(FUZZ_FLAGS)
	$(BIN)/python tests/fuzz/fuzz_benchmark_output.py $(FUZZ_FLAGS)
	PYTHONPATH=tests:tests/support $(BIN)/python tests/fuzz/fuzz_messages.py $(FUZZ_SECONDS)
