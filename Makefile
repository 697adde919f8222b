# Each target installs what it lacks (see tools/setup), except test-gpu, which needs no network.

BUILD ?= build
JOBS ?= $(shell nproc)
DEVICE ?= cpu
GPU ?= sm_90
PYTHON ?= python3
CMAKE_FLAGS ?=
# Features to leave out, with the packages that they need: see docs/guides/installing.md.
FEATURES := PICTURES NPZ PYTHON C_TESTS
WITHOUT ?=
PYTEST_FLAGS ?=
GPU_TESTS ?= tests/python
# These start compilers or other Pythons, search for libraries or cap the address space, none of which a sanitizer's runtime allows.
UNSANITIZED ?= copied_interfaces docs gpu_targets limits nvrtc_versions packaging simulator tensorrt_cpp windows
# These put a library of their own in place of the driver or NVRTC, which compute-sanitizer must wrap itself.
UNCHECKED := nvrtc_versions round_trips simulator
FUZZERS ?= onnx engine refit npy npz shapes timings calibration labels
SECONDS_EACH ?= 600

COMMA := ,
VENV := $(CURDIR)/.venv/bin
WITH_STOKER := PYTHONPATH=$(abspath $(BUILD))/python$${PYTHONPATH:+:$$PYTHONPATH}
export LEFT_OUT = $(WITHOUT) $(UNNEEDED)
SWITCHES = $(foreach feature,$(FEATURES),-DSTOKER_$(feature)=$(if $(filter $(feature),$(LEFT_OUT)),OFF,ON))
CONFIGURE = cmake -B $(BUILD) --log-level=WARNING $(SWITCHES) $(CMAKE_FLAGS)
COMPILE := cmake --build $(BUILD) -j $(JOBS)
SANITIZED := $(BUILD)/sanitized
SANITIZED_PYTHON := tools/with-sanitizers $(SANITIZED) $(VENV)/python
MAKEFLAGS += --no-print-directory

.PHONY: all demo test test-sim test-arm test-gpu test-gpu-quick test-models test-architectures test-serving test-windows bench bench-serving lint format clean package servers
.PHONY: test-gpu-memcheck test-clients test-tutorial fingerprints sanitized test-sanitize test-threads fuzz fuzz-quick

all: UNNEEDED := C_TESTS
all:
	@tools/setup build
	$(CONFIGURE)
	$(COMPILE)

demo: UNNEEDED := PYTHON C_TESTS
demo:
	@tools/setup build
	$(CONFIGURE)
	$(COMPILE) --target stoker_cli
	$(BUILD)/stoker build examples/digits/digits.onnx -o $(BUILD)/digits.engine
	$(BUILD)/stoker run $(BUILD)/digits.engine -i examples/digits/seven.png --top 3
	$(BUILD)/stoker bench $(BUILD)/digits.engine --duration 0.3

# Everything, with the Python package built for .venv.
package:
	@tools/setup test
	@tools/setup python tests/requirements.txt
	$(CONFIGURE) -DPython_EXECUTABLE=$(VENV)/python
	$(COMPILE)

test: package
	$(COMPILE) --target c_tests
	cd $(BUILD) && ctest --output-on-failure -j $(JOBS)
	$(WITH_STOKER) $(VENV)/python -m pytest -q -n $(JOBS) --maxprocesses 8 --dist worksteal $(PYTEST_FLAGS)

test-sim: package
	$(WITH_STOKER) $(VENV)/python -m pytest -q tests/python -n $(JOBS) --maxprocesses 8 --simulate $(GPU) $(PYTEST_FLAGS)

# $(call with_clang,FOLDER,SANITIZERS,TARGETS)
define with_clang
@tools/setup sanitize
@tools/setup python tests/requirements.txt
CC=clang cmake -B $(1) --log-level=WARNING $(SWITCHES) -DSTOKER_SANITIZE=$(2) -DPython_EXECUTABLE=$(VENV)/python $(CMAKE_FLAGS)
cmake --build $(1) -j $(JOBS) --target $(3)
endef

# One build serves the tests and the fuzzers.
sanitized:
	$(call with_clang,$(SANITIZED),address$(COMMA)undefined$(COMMA)fuzzer-no-link,all c_tests fuzzers)

test-sanitize: sanitized
	cd $(SANITIZED) && ctest --output-on-failure -j $(JOBS)
	$(SANITIZED_PYTHON) -m pytest -q -n $(JOBS) --maxprocesses 8 --dist worksteal --capture sys \
	  $(UNSANITIZED:%=--ignore-glob '*/test_%.py') $(PYTEST_FLAGS)

test-threads:
	$(call with_clang,$(BUILD)/threads,thread,test_threads)
	cd $(BUILD)/threads && ctest --output-on-failure -R test_threads

fuzz: sanitized
	$(SANITIZED_PYTHON) tests/fuzz/seed.py $(SANITIZED)/corpus
	tests/fuzz/run $(SANITIZED) $(SECONDS_EACH) $(FUZZERS)

# The same mutations of the same seeds each time.
fuzz-quick: sanitized
	rm -rf $(SANITIZED)/quick
	$(SANITIZED_PYTHON) tests/fuzz/seed.py $(SANITIZED)/quick
	echo $(FUZZERS) | CORPUS=quick FUZZ_FLAGS='-seed=1 -runs=5000' xargs -n 1 -P $(JOBS) tests/fuzz/run $(SANITIZED) 60

# Only the kernels are optimised, which saves more in compiling than it costs in emulating.
test-arm: package
	@tools/setup arm
	cmake -B $(BUILD)/arm --log-level=WARNING -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
	  -DCMAKE_BUILD_TYPE=None -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DSTOKER_PYTHON=OFF -DSTOKER_TESTS=OFF \
	  -DSTOKER_PICTURES=OFF -DSTOKER_NPZ=OFF $(CMAKE_FLAGS)
	cmake --build $(BUILD)/arm -j $(JOBS) --target stoker_cli
	$(WITH_STOKER) $(VENV)/python -m pytest -q -n $(JOBS) -k "baseline or neon_dot" $(PYTEST_FLAGS) \
	  tests/python/cpu/test_cpu_kernels.py tests/python/cpu/test_cpu_integers.py tests/python/cpu/test_cpu_packed.py \
	  --emulate "qemu-aarch64 -L /usr/aarch64-linux-gnu $(abspath $(BUILD))/arm/stoker"

# A machine with a GPU often has no development packages. `make test-gpu WITHOUT=` asks for everything.
test-gpu: UNNEEDED := C_TESTS $(if $(filter file,$(origin WITHOUT)),PICTURES NPZ)
test-gpu:
	$(CONFIGURE) -DPython_EXECUTABLE="$$($(PYTHON) -c 'import sys; print(sys.executable)')"
	$(COMPILE)
	$(WITH_STOKER) $(CHECKER) $(PYTHON) -m pytest -q $(GPU_TESTS) --device cuda $(PYTEST_FLAGS)

test-gpu-quick: override PYTEST_FLAGS += --smoke
test-gpu-quick: test-gpu

# Without the padding, a small overrun might land in the next allocation. Some tests make the driver fail on purpose.
test-gpu-memcheck: CHECKER := compute-sanitizer --padding 256 --report-api-errors no --error-exitcode 1
test-gpu-memcheck: GPU_TESTS := tests/python/gpu tests/python/operators/test_attention.py
test-gpu-memcheck: override PYTEST_FLAGS += $(UNCHECKED:%=--ignore-glob '*/test_%.py') -k 'not skeleton_compiles'
test-gpu-memcheck: test-gpu

# Only the list goes to the standard output, so that two commits' can be compared.
fingerprints:
	@$(MAKE) package >&2
	@$(COMPILE) --target fingerprint >&2
	@$(WITH_STOKER):tests/python/support $(VENV)/python tests/fingerprints/list.py

# The part of test-models that needs no download: PyTorch's operators and many architectures, against PyTorch.
test-architectures:
	$(MAKE) test-models PYTEST_FLAGS="-k test_against_torch $(PYTEST_FLAGS)"

test-models: package
	@tools/setup python tests/requirements-models.txt
	$(WITH_STOKER) $(VENV)/python -m pytest -q tests/python -m models -n $(JOBS) --maxprocesses 8 --device $(DEVICE) $(PYTEST_FLAGS)

test-clients: package
	$(VENV)/python -m venv $(BUILD)/clients/venv
	$(BUILD)/clients/venv/bin/python -m pip install -q --disable-pip-version-check -r tests/clients/requirements.txt
	$(WITH_STOKER) $(BUILD)/clients/venv/bin/python tests/clients/check_onnxruntime_clients.py --models $(BUILD)/clients $(if $(filter cuda,$(DEVICE)),--cuda)

# Of scikit-image only the photos are wanted.
test-tutorial: package
	@tools/setup python tests/requirements-tutorial.txt
	$(VENV)/python -m pip install -q --disable-pip-version-check --no-deps scikit-image
	$(WITH_STOKER) $(VENV)/python -m pytest -q -m models tests/python/project/test_tutorial.py::test_from_the_weights $(PYTEST_FLAGS)

# Of NVIDIA's Triton wheel only the server is wanted: its dependencies would hold NumPy back.
servers: package
	@tools/setup serving
	@tools/setup python tests/python/serving/requirements.txt
	$(VENV)/python -m pip install -q --disable-pip-version-check --no-deps nvidia-pytriton==0.7.0
	$(COMPILE) --target gpu_buffers

test-serving: servers
	$(WITH_STOKER) tests/python/serving/isolated $(VENV)/python -m pytest -q tests/python/serving --device $(DEVICE) $(PYTEST_FLAGS)

bench-serving: servers
	$(WITH_STOKER):tests/python/support tests/python/serving/isolated $(VENV)/python tests/python/serving/load.py engine triton ray

WINDOWS := $(abspath $(BUILD))-windows

# Wine cannot show a program a symbolic link or a console's Ctrl-C, so those two tests are left out.
test-windows: export WINEPREFIX := $(WINDOWS)/wine
test-windows: export WINEDEBUG := -all
test-windows: export LC_ALL := C.UTF-8
test-windows: package
	@tools/setup windows
	@tools/libraries-for-windows $(WINDOWS)/libraries
	cmake -B $(WINDOWS) --log-level=WARNING -DCMAKE_TOOLCHAIN_FILE=$(CURDIR)/cmake/mingw-w64.cmake \
	  -DCMAKE_FIND_ROOT_PATH=$(WINDOWS)/libraries -DSTOKER_C_TESTS=ON $(CMAKE_FLAGS)
	cmake --build $(WINDOWS) -j $(JOBS) --target all c_tests
	@tools/with-wine sh -c 'cd $(WINDOWS) && ctest --output-on-failure'
	$(WITH_STOKER) tools/with-wine $(VENV)/python -m pytest -q --windows $(WINDOWS) -k 'not ctrl_c and not is_a_link' \
	  $(addprefix tests/python/,cli/test_cli.py cli/test_cli_inputs.py cli/test_cli_samples.py compat/test_trtexec.py project/test_windows.py) $(PYTEST_FLAGS)

bench: package
	@tools/setup python tests/requirements-models.txt
	$(WITH_STOKER) $(VENV)/python bench/cpu.py
	@if nvidia-smi -L >/dev/null 2>&1; then $(WITH_STOKER) $(VENV)/python bench/gpu.py --peers graph,compile; \
	else echo "No GPU here: leaving out bench/gpu.py"; fi

C_FILES = $(shell git ls-files '*.c' '*.h' '*.cuh' '*.cpp')
# C files that CMake's list of compile commands lacks.
UNLISTED := src/cpu/kernels/*.c examples/*.c tests/fuzz/*.c tests/python/support/*.c
TIDY_FLAGS := -Wall -Wextra -Iinclude

lint: package
	@tools/setup lint
	@tools/setup python .ci/requirements.txt
	$(VENV)/python .ci/layers.py
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy
	@$(VENV)/clang-format --dry-run --Werror $(C_FILES)
	git ls-files '*.c' $(UNLISTED:%=':!%') ':!src/base/os_windows*' | xargs -n 4 -P $(JOBS) clang-tidy -p $(BUILD) --quiet
	clang-tidy --quiet $$(git ls-files $(UNLISTED:%='%')) -- -std=gnu11 $(TIDY_FLAGS) -I. -Isrc -Icli -DISA=baseline -DDIGITS='""'
	clang-tidy --quiet $$(git ls-files '*.cpp') -- -std=c++17 $(TIDY_FLAGS) -Icompat/include

format:
	@tools/setup python .ci/requirements.txt
	$(VENV)/ruff check --fix-only
	$(VENV)/ruff format
	@$(VENV)/clang-format -i $(C_FILES)

clean:
	rm -rf $(BUILD) $(WINDOWS)
