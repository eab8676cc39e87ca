# Each target does its own set-up: system packages on Debian or Ubuntu, and build/venv.
PYTHON ?= python3
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
FUZZ_SECONDS ?= 1
PREFIX ?= $(HOME)/.local

ROCM := hipcc libamdhip64-dev rocm-device-libs
VENV := $(CURDIR)/build/venv
CONFIGURE = cmake -DPython_EXECUTABLE=$(VENV)/bin/python $(CMAKE_FLAGS) --preset
PYTEST = PYTHONPATH=$(CURDIR)/build/dev/python $(VENV)/bin/python -m pytest

.PHONY: demo test quick sanitize fuzz lint format dev release install install-julia clean

demo: release
	build/release/bin/einfold demo

install: release
	cmake --install build/release --prefix $(PREFIX)

install-julia: install
	julia $(PREFIX)/share/einfold/julia/install.jl

test: dev
	ctest --preset dev -j $(JOBS)
	$(PYTEST)

# The edit-and-test loop: all but the slow tests.
quick: dev
	ctest --preset dev -j $(JOBS) --label-exclude slow
	$(PYTEST) -q -m "not slow" -n $(JOBS)

sanitize: build/sanitize/build.ninja
	cmake --build --preset sanitize -j $(JOBS)
	ctest --preset sanitize -j $(JOBS) --label-exclude slow

# Each parser's fuzzer, from its seeds. For a long run: make fuzz FUZZ_SECONDS=600
fuzz: $(VENV)/ready
	scripts/install-packages clang-19 libclang-rt-19-dev
	cmake -S tests/fuzz -B build/fuzz -G Ninja -DCMAKE_CXX_COMPILER=clang++-19
	cmake --build build/fuzz -j $(JOBS)
	$(VENV)/bin/python tests/fuzz/seeds.py build/fuzz/corpus
	tests/fuzz/run build/fuzz $(FUZZ_SECONDS)

lint: build/dev/build.ninja
	scripts/install-packages clang-format-19 clang-tidy-22
	PATH=$(VENV)/bin:$$PATH scripts/lint

format: $(VENV)/ready
	scripts/install-packages clang-format-19
	PATH=$(VENV)/bin:$$PATH scripts/lint --fix

dev release: %: build/%/build.ninja
	cmake --build --preset $@ -j $(JOBS)

build/%/build.ninja: | $(VENV)/ready
	$(if $(filter release,$*),,scripts/install-packages libgtest-dev libgmock-dev hdf5-tools)
	$(if $(filter dev,$*),scripts/install-packages $(ROCM) || echo "Going on without the hip plug-in.")
	$(CONFIGURE) $*

$(VENV)/ready: requirements-dev.txt
	scripts/install-packages g++ cmake ninja-build python3-dev python3-venv
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet -r requirements-dev.txt
	touch $@

clean:
	rm -rf build
