# The long checks of the engine. docs/guarantees.md says what each shows.
.PHONY: stress sanitize sanitize-suite sanitize-threads check-native check-model

NATIVE ?= build/native
CORE := $(filter-out cext/python/% cext/profile/%,$(wildcard cext/*/*.c))
CORE_HEADERS := $(filter-out cext/python/%,$(shell find cext tests/native -name '*.h' -o -name '*.inc')) $(NATIVE)/model.h
CORE_FLAGS := -std=gnu11 -D_GNU_SOURCE -fwrapv -ffp-contract=off -fopenmp-simd -Wall -Wextra -Werror -Icext -I$(NATIVE)
ASAN := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
# Fails unless the program $(1) is there, which Debian's packages $(2) bring.
need = @command -v $(1) >/dev/null || { echo "$@ needs $(1): apt-get install $(2)"; exit 1; }
# A tree in $(1) to build another extension in, so that the checkout keeps its own.
copy_tree = rm -rf $(1) && mkdir -p $(1) && \
  tar -c --exclude='*.so' acoll acollpy benchmarks cext examples tests *.py *.toml *.md | tar -x -C $(1)

$(NATIVE)/model.h: cext/header.py acollpy/model/collectives.py acollpy/model/enums.py
	@$(PYTHON) $< $(NATIVE)

# The rules for the harnesses in $(NATIVE)/$(1), by the compiler and flags $(2).
define harnesses
$(NATIVE)/$(1)/%.o: %.c $(CORE_HEADERS)
	@mkdir -p $$(@D)
	@$(2) $(CORE_FLAGS) -c -o $$@ $$<
$(addprefix $(NATIVE)/$(1)/,bounds kernels threads windows): $(NATIVE)/$(1)/%: $(NATIVE)/$(1)/tests/native/%.o $(CORE:%.c=$(NATIVE)/$(1)/%.o)
	@$(2) -o $$@ $$^ -pthread -ldl -lm
endef
$(eval $(call harnesses,plain,$(CC) -O0))
$(eval $(call harnesses,asan,$(CC) $(ASAN) -O0))
# TSan ignores fences. They order only what follows a failure, which tests/protocol/commit.pml covers.
$(eval $(call harnesses,tsan,$(CC) -g -fsanitize=thread -Wno-tsan))
$(eval $(call harnesses,arm64,aarch64-linux-gnu-gcc -O3))

# Ranks and calls of each job: a million calls in all.
STRESS ?= 2:500000 3:200000 4:120000 5:70000 6:40000 7:30000 8:40000
SEED ?= 0

stress: install
	for job in $(STRESS); do \
	  PYTHONPATH=.:tests:tests/support $(LIMIT) 3600 mpiexec -n $${job%:*} python -m mpi4py -m faults.stress $${job#*:} $(SEED) || exit 1; \
	done

check-native: $(NATIVE)/plain/bounds $(NATIVE)/plain/threads $(NATIVE)/plain/windows
	$(NATIVE)/plain/bounds
	$(NATIVE)/plain/threads 300
	$(NATIVE)/plain/windows

sanitize: sanitize-threads sanitize-suite

NATIVE_CALLS ?= 1000
SANITIZED_HARNESSES := $(addprefix $(NATIVE)/,tsan/threads tsan/windows asan/threads asan/bounds)

# Older TSans fail where the kernel randomises many bits of an address, hence setarch.
sanitize-threads: $(SANITIZED_HARNESSES)
	TSAN_OPTIONS=halt_on_error=1 setarch -R $(NATIVE)/tsan/threads $(NATIVE_CALLS)
	TSAN_OPTIONS=halt_on_error=1 setarch -R $(NATIVE)/tsan/windows
	$(NATIVE)/asan/threads $(NATIVE_CALLS)
	$(NATIVE)/asan/bounds

# Python and MPI leak by design.
SANITIZED := build/sanitized
SUITE ?= tests/collectives tests/api tests/runtime tests/dropin tests/halo tests/native tests/messages tests/objects tests/uneven tests/faults

sanitize-suite: install $(VENV)/test.done
	$(call copy_tree,$(SANITIZED))
	cd $(SANITIZED) && CFLAGS="$(ASAN)" LDFLAGS="$(ASAN)" python setup.py -q build_ext --inplace
	cd $(SANITIZED) && PYTHONPATH=$$PWD TEST_PATIENCE=5 PYTHONMALLOC=malloc \
	  LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:log_path=$$PWD/report \
	  UBSAN_OPTIONS=print_stacktrace=1:log_path=$$PWD/report python -m pytest -q $(SUITE)
	! grep -s -A40 -E 'ERROR: AddressSanitizer|runtime error' $(SANITIZED)/report.* | grep ''

check-model:
	$(call need,spin,spin)
	sh tests/protocol/check.sh build/model
