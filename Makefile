# Each target first installs the Debian packages that it lacks.
PREFIX ?= /usr/local
RELEASE := build/release
FUZZ_SECONDS ?= 60
# Many tests spend most of their time waiting.
CTEST = ctest --output-on-failure --parallel $$(($$(nproc) * 2))

# The tests with large rank counts, 2 GiB buffers or rate-limited links.
LARGE_TESTS := 'AtScale|Exceed31Bits|test_doctor_links'

# From scripts/install_toolchain.sh.
ifneq ($(wildcard build/toolchain/bin),)
export PATH := $(CURDIR)/build/toolchain/bin:$(PATH)
export LD_LIBRARY_PATH := $(CURDIR)/build/toolchain/gcc/lib$(if $(LD_LIBRARY_PATH),:$(LD_LIBRARY_PATH))
endif

.PHONY: build configure-tests build-tests test-large build-address build-thread build-fuzz bench race install deb test test-arm test-install \
	test-address test-thread test-rdma test-python test-oldest-torch test-upstream chaos fuzz lint format clean

build:
	scripts/install_packages.sh build
	test -f $(RELEASE)/build.ninja || cmake --preset release -DRANKFOLD_TESTS=OFF
	cmake --build $(RELEASE) --target product

bench: build
	$(RELEASE)/bin/all_reduce_test -b 8 -e 64M -f 2

race: build
	bench/race.py

install: build
	cmake --install $(RELEASE) --prefix "$(PREFIX)"

deb: build
	scripts/install_packages.sh deb
	rm -f build/rankfold_*.deb
	cpack --config $(RELEASE)/CPackConfig.cmake -B build

configure-tests:
	scripts/install_packages.sh build test
	cmake --preset release -DRANKFOLD_TESTS=ON

build-tests: configure-tests
	cmake --build $(RELEASE) --parallel $$(nproc)

test: build-tests
	$(CTEST) --test-dir $(RELEASE) --exclude-regex $(LARGE_TESTS)

test-large: build-tests
	$(CTEST) --test-dir $(RELEASE) --tests-regex $(LARGE_TESTS)

build-address build-thread: build-%:
	scripts/install_packages.sh build test
	cmake --preset $*
	cmake --build build/$* --parallel $$(nproc) --target tests/all

# The schedule tests start no threads.
test-thread: LARGE_TESTS := $(LARGE_TESTS)'|^FlatAlgorithms|^InterHostAlgorithms'
test-address test-thread: test-%: build-%
	TSAN_OPTIONS=halt_on_error=1 $(CTEST) --test-dir build/$* --exclude-regex $(LARGE_TESTS)

test-arm:
	scripts/install_packages.sh build test arm
	scripts/test_arm.sh

# It uses the wheel that test-python built.
test-install: deb
	scripts/install_packages.sh install
	ls build/wheel/*.whl || $(MAKE) test-python
	scripts/test_install.sh

# RDMA_PRESET=address runs it under AddressSanitizer. That build's kernels need AVX2.
RDMA_PRESET ?= release
test-rdma:
	scripts/install_packages.sh build test rdma
	cmake --preset $(RDMA_PRESET) -DRANKFOLD_TESTS=ON
	cmake --build build/$(RDMA_PRESET) --target rdma_tests
	$(if $(filter address,$(RDMA_PRESET)),RDMA_VM_CPU=max) scripts/rdma_vm.sh build/$(RDMA_PRESET)/tests/rdma_tests $(RDMA_FLAGS)

test-python: build
	scripts/install_packages.sh build test python
	scripts/test_python.sh newest

test-oldest-torch:
	scripts/install_packages.sh build test
	scripts/test_python.sh oldest

test-upstream: test-python
	RANKFOLD_CACHE_DIR=build/torch-newest/cache scripts/isolated.sh build/torch-newest/bin/python -B tests/upstream/distributed_suite.py

chaos: configure-tests
	cmake --build $(RELEASE) --target api_tests
	CHAOS_FAULTS=1000 CHAOS_COLLECTIVES=10000000 scripts/isolated.sh $(RELEASE)/tests/api_tests --gtest_filter='Chaos.*'

build-fuzz:
	scripts/install_packages.sh build test fuzz
	cmake --preset fuzz
	cmake --build build/fuzz --target fuzz_parsers

fuzz: build-fuzz
	mkdir -p build/fuzz/corpus
	scripts/isolated.sh build/fuzz/tests/fuzz_parsers build/fuzz/corpus tests/fuzz/seeds -seed=1 -max_len=4096 \
		-timeout=20 -detect_leaks=0 -verbosity=0 -print_final_stats=1 -artifact_prefix=build/fuzz/ -max_total_time=$(FUZZ_SECONDS)

lint:
	scripts/install_packages.sh build test python lint
	scripts/lint.sh

format:
	scripts/install_packages.sh python lint
	scripts/lint.sh --fix

clean:
	rm -rf $(filter-out build/toolchain,$(wildcard build/*))
