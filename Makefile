# Each target does its own set-up: system packages on Debian or Ubuntu, and the rest under build/.
PYTHON ?= python3
JOBS ?= $(shell nproc)
# Processes for the Python tests, of which some take 9 GiB, or all of a GPU. 0 runs them in turn.
TEST_JOBS ?= 0
CMAKE_FLAGS ?=
FUZZ_SECONDS ?= 1
EXAMPLES ?= 20
PREFIX ?= $(HOME)/.local

BUILD_PACKAGES = g++ cmake ninja-build python3-dev python3-venv nlohmann-json3-dev zlib1g-dev
TEST_PACKAGES = libgtest-dev libgmock-dev pkg-config hdf5-tools \
  libopenmpi-dev openmpi-bin libmpich-dev mpich libhwloc-dev
ROCM_PACKAGES = hipcc libamdhip64-dev rocm-device-libs
CLANG_PACKAGES = clang-22 libclang-rt-22-dev llvm-22
# The Python tests that run under ASan too. Those on ranks would bring MPI's own faults along.
SANITIZED_TESTS = $(filter-out %_ranks.py,$(wildcard tests/python/test_array*.py tests/python/test_store*.py))

VENV := $(CURDIR)/build/venv
CUDA12 := $(CURDIR)/build/cuda12-toolkit
CONFIGURE = cmake -DPython_EXECUTABLE=$(VENV)/bin/python $(CMAKE_FLAGS) --preset
PYTEST_WITH = PATH="$$PATH:$(CURDIR)/build/julia/bin" PYTHONPATH=$(CURDIR)/build/dev/python $(1) -m pytest
PYTEST = $(call PYTEST_WITH,$(VENV)/bin/python)

.PHONY: demo install install-julia test quick test-gpu-plugins test-cuda12 cuda12 test-frameworks test-slurm test-network \
  test-array-api test-cupynumeric \
  sanitize tsan fuzz lint style tidy format release dev julia-for-tests check-downloads clean

# It compiles no code for GPUs that this machine lacks.
demo: | $(VENV)/made
	$(CONFIGURE) release -DEINFOLD_GPUS=present
	cmake --build --preset release -j $(JOBS)
	build/release/bin/einfold demo

install: release
	cmake --install build/release --prefix $(PREFIX)

install-julia: install
	julia $(PREFIX)/share/einfold/julia/install.jl

test: dev julia-for-tests build/mpich5/ready
	ctest --preset dev -j $(JOBS)
	$(PYTEST) -n $(TEST_JOBS) --dist loadfile

# The edit-and-test loop: all but the slow tests.
quick: dev
	ctest --preset dev -j $(JOBS) --label-exclude slow
	$(PYTEST) -q -m "not slow" -n $(JOBS)

# Builds the plug-ins for cuda and hip, and runs the tests that load them. It needs nvcc.
test-gpu-plugins: build/dev/build.ninja
	scripts/install-packages $(ROCM_PACKAGES)
	$(CONFIGURE) dev -DEINFOLD_CUDA=ON -DEINFOLD_HIP=ON
	cmake --build --preset dev -j $(JOBS)
	$(PYTEST) -q $(patsubst %,tests/python/test_%.py,hip doctor failures options)

# The cuda plug-in against CUDA 12.5's headers: its syntax, and its host code with stand-ins.
test-cuda12: build/cuda12/build.ninja
	.ci/cuda12 $(CUDA12)
	cmake --build build/cuda12 -j $(JOBS) --target einfold_nvidia_tests
	build/cuda12/tests/stand_ins/einfold_nvidia_tests

# The real plug-in from that toolkit: build/cuda12/lib/einfold/cuda.so.
cuda12: build/cuda12/build.ninja
	cmake --build build/cuda12 -j $(JOBS) --target einfold_cuda

# The tests that `make test` skips for want of torch, JAX or quimb. It needs micromamba.
test-frameworks: dev build/frameworks/ready build/cuquantum/ready
	$(call PYTEST_WITH,build/frameworks/bin/python) -q -n $(TEST_JOBS) --dist loadfile \
	  -k "(torch or autograd or jax or quimb or pydata or frameworks or backends) and not cuda and not gpu"
	PYTHONPATH=build/dev/python:build/cuquantum $(VENV)/bin/python -m pytest -q tests/python/test_cuquantum.py

# These two take SUITE, the folder of a clone: data-apis/array-api-tests, or nv-legate/cupynumeric.
test-array-api: dev
	$(VENV)/bin/python -m pip install --quiet --upgrade --target build/array-api \
	  -r $(or $(SUITE),$(error Name the suite's folder, as SUITE=...))/requirements.txt
	cd $(SUITE) && ARRAY_API_TESTS_MODULE=einfold.numpy \
	  PYTHONPATH=$(CURDIR)/build/dev/python:$(CURDIR)/build/array-api \
	  $(VENV)/bin/python -m pytest -q --tb=line --max-examples $(EXAMPLES) --derandomize --disable-deadline array_api_tests

test-cupynumeric: dev
	PYTHONPATH=build/dev/python $(VENV)/bin/python scripts/cupynumeric_coverage.py \
	  $(or $(SUITE),$(error Name the suite's folder, as SUITE=...))

# These two need root: a Slurm of one node on loopback, and two network namespaces.
test-slurm: dev
	scripts/install-packages slurmctld slurmd slurm-client munge
	EINFOLD_TEST_SITES=slurm $(PYTEST) tests/python/test_sites.py

test-network: dev
	scripts/install-packages iproute2
	EINFOLD_TEST_SITES=network $(PYTEST) tests/python/test_sites.py

# Python itself is built without ASan, so it needs the run-time library preloaded, and it leaks.
sanitize: build/sanitize/build.ninja
	cmake --build --preset sanitize -j $(JOBS)
	ctest --preset sanitize -j $(JOBS) --label-exclude slow
	LD_PRELOAD=$$(clang-22 -print-file-name=libclang_rt.asan-$$(uname -m).so) \
	  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONPATH=$(CURDIR)/build/sanitize/python \
	  $(VENV)/bin/python -m pytest -q --capture=sys -m "not slow" -n $(JOBS) $(SANITIZED_TESTS)

# The tests of all that runs on several threads.
tsan: build/tsan/build.ninja
	cmake --build --preset tsan -j $(JOBS)
	ctest --preset tsan -j $(JOBS)

# Each parser's fuzzer, from its seeds. For a long run: make fuzz FUZZ_SECONDS=600
fuzz: $(VENV)/ready
	scripts/install-packages $(CLANG_PACKAGES)
	cmake -S tests/fuzz -B build/fuzz -G Ninja -DCMAKE_CXX_COMPILER=clang++-22 -DPython_EXECUTABLE=$(VENV)/bin/python
	cmake --build build/fuzz -j $(JOBS)
	$(VENV)/bin/python tests/fuzz/seeds.py build/fuzz/corpus
	tests/fuzz/run build/fuzz $(FUZZ_SECONDS) $(JOBS)

lint: style tidy

style: $(VENV)/ready
	scripts/install-packages clang-format-19
	PATH="$(VENV)/bin:$$PATH" scripts/lint

tidy: build/dev/build.ninja
	scripts/install-packages clang-tidy-22
	$(VENV)/bin/python scripts/tidy.py build/dev

format: $(VENV)/ready
	scripts/install-packages clang-format-19
	PATH="$(VENV)/bin:$$PATH" scripts/lint --fix

release: | $(VENV)/made
	$(CONFIGURE) release -DEINFOLD_GPUS=all
	cmake --build --preset release -j $(JOBS)

dev: build/dev/build.ninja $(VENV)/ready
	cmake --build --preset dev -j $(JOBS)

build/dev/build.ninja: | $(VENV)/ready
	scripts/install-packages $(TEST_PACKAGES)
	scripts/install-packages $(ROCM_PACKAGES) || echo "Going on without the hip plug-in."
	$(CONFIGURE) dev

build/cuda12/build.ninja: | $(VENV)/ready build/cuda12-toolkit/ready
	$(CONFIGURE) dev -B build/cuda12 -DEINFOLD_WERROR=ON -DEINFOLD_PYTHON=OFF -DEINFOLD_HIP=OFF \
	  -DEINFOLD_CUDA=ON -DCMAKE_CUDA_COMPILER=$(CUDA12)/bin/nvcc -DCUDAToolkit_ROOT=$(CUDA12)

build/sanitize/build.ninja build/tsan/build.ninja: build/%/build.ninja: | $(VENV)/ready
	scripts/install-packages libgtest-dev libgmock-dev $(CLANG_PACKAGES)
	$(CONFIGURE) $*

$(VENV)/made:
	scripts/install-packages $(BUILD_PACKAGES)
	$(PYTHON) -m venv $(VENV)
	touch $@

$(VENV)/ready: requirements-dev.txt | $(VENV)/made
	$(VENV)/bin/python -m pip install --quiet -r requirements-dev.txt
	touch $@

# Debian has no Julia. With neither it nor micromamba on the path, its tests are skipped.
julia-for-tests:
	@command -v julia >/dev/null || [ -x build/julia/bin/julia ] || ! command -v micromamba >/dev/null || \
	  micromamba create --quiet --yes --prefix $(CURDIR)/build/julia --channel conda-forge 'julia=1.12'

# PyPI's torch brings gigabytes of CUDA along. The extension needs the Python that it was built for.
build/frameworks/ready: | $(VENV)/made
	micromamba create --quiet --yes --prefix $(CURDIR)/build/frameworks --channel conda-forge pip \
	  python=$$($(VENV)/bin/python -c 'import sysconfig; print(sysconfig.get_python_version())') \
	  'pytorch=*=cpu_generic*'
	build/frameworks/bin/python -m pip install --quiet --no-compile pytest pytest-xdist jax quimb sparse
	touch $@

# Its classes of options work without a GPU, and without the gigabytes of its CUDA libraries.
build/cuquantum/ready: | $(VENV)/made
	$(VENV)/bin/python -m pip install --quiet --no-compile --no-deps --upgrade --target build/cuquantum \
	  cuquantum-python-cu13 nvmath-python cupy-cuda13x cuda-bindings cuda-core cuda-pathfinder
	touch $@

# conda-forge's nvcc 12.6, since it has no 12.5, with the headers of 12.5.0 from NVIDIA's wheels.
build/cuda12-toolkit/ready: | $(VENV)/made
	scripts/install-packages unzip
	micromamba create --quiet --yes --prefix $(CUDA12) --channel conda-forge cuda-nvcc-impl=12.6
	$(VENV)/bin/python -m pip download --quiet --no-deps --dest $(CUDA12)/wheels \
	  nvidia-cuda-runtime-cu12==12.5.39 nvidia-nvtx-cu12==12.5.39 nvidia-cublas-cu12==12.5.2.13 \
	  nvidia-cusolver-cu12==11.6.2.40
	cd $(CUDA12) && unzip -qo 'wheels/*.whl' '*/include/*' -x '*.py' -d wheels && \
	  cp -r --remove-destination wheels/nvidia/*/include/* targets/*/include && rm -r wheels
	touch $@

# The wheel needs the stable ABI of this Python.
build/python312/ready:
	micromamba create --quiet --yes --prefix $(CURDIR)/build/python312 --channel conda-forge python=3.12
	touch $@

# For MPI's standard ABI. In the environment itself it would hide the system's MPIs.
build/mpich5/ready: | $(VENV)/made
	$(VENV)/bin/python -m pip install --quiet --ignore-installed --prefix build/mpich5 'mpich>=5.0.2'
	touch $@

# What the checks need beside the build, so that CI can install it while it compiles.
check-downloads: julia-for-tests build/frameworks/ready build/cuquantum/ready \
  build/cuda12-toolkit/ready build/python312/ready build/mpich5/ready
	scripts/install-packages $(ROCM_PACKAGES) $(CLANG_PACKAGES) clang-tidy-22

clean:
	rm -rf build
