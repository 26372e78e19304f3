# Each target sets up what it needs, in environments beside this file.
PYTHON ?= python3
# MXNet 1.9.1 needs NumPy 1.23, which has no wheels for later Pythons.
PYTHON_FOR_MXNET ?= python3.11

# The targets for a GPU use CUDA: on a card if there is one, and otherwise on the stand-in in tests/gpu/standin.
# With `BACKEND=portable` they use Vulkan or Metal, for which Mesa's software Vulkan will do.
BACKEND ?= cuda
# `FEATURES=gpu` builds with Vulkan and Metal.
FEATURES ?= $(if $(filter portable,$(BACKEND)),gpu)

BIN := .venv/bin
# The extension, with what the demo needs. Other targets need the tools too.
EXTENSION := .venv/built$(FEATURES:%=-%)
BUILT := $(EXTENSION) .venv/tools
SOURCES := $(shell find crates -name '*.rs' -o -name Cargo.toml) Cargo.toml Cargo.lock pyproject.toml
FAULTS := $(filter-out %/test_large.py %/test_larger.py %/test_latency.py,$(wildcard tests/faults/test_*.py))

.PHONY: demo test test-gpu miri check-gpu install-capi wheels lint stubs docs bench bench-gpu bench-zoo bench-cliffs bench-scaling ecosystem recordings faults endurance fuzz

GPU_LIBRARIES := $(if $(filter cuda,$(BACKEND)),.venv/cuda)
STANDIN := nvidia-smi -L >/dev/null 2>&1 || export REMX_CUDA_PATH=$$($(BIN)/python tests/gpu/standin/__init__.py)
USE_GPU := $(if $(filter cuda,$(BACKEND)),$(STANDIN),export REMX_GPU_BACKEND=portable REMX_GPU_ALLOW_SOFTWARE=1);

# Without a card, an epoch on `DEVICE=gpu` takes up to half a minute, so there are fewer.
DEVICE ?= cpu
EPOCHS ?= $(if $(filter gpu,$(DEVICE)),3,15)
demo: $(EXTENSION) $(if $(filter gpu,$(DEVICE)),$(GPU_LIBRARIES))
	$(if $(filter gpu,$(DEVICE)),$(USE_GPU)) $(BIN)/python examples/digits.py --device $(DEVICE) --epochs $(EPOCHS)

test: $(BUILT)
	cargo test --workspace --exclude remx-python --exclude remx-portable
	REMX_SIMD=avx2 cargo test --workspace --exclude remx-python --exclude remx-portable --test references
	REMX_SIMD=portable cargo test --workspace --exclude remx-python --exclude remx-portable --test references
	$(MAKE) install-capi PREFIX=target/capi
	$(BIN)/pytest -q
	$(BIN)/python tests/run_suite.py --each --timeout 60 $(FAULTS)

# `CASES=` runs only a few cases of each primitive.
CASES ?= --all-cases
test-gpu: $(BUILT) $(GPU_LIBRARIES)
	REMX_GPU_BACKEND=$(BACKEND) $(BIN)/pytest -q tests/gpu $(CASES)

# The buffers and arrays under Miri, which needs `rustup +nightly component add miri rust-src`.
# The pool's threads never end, and Miri would report them as leaks.
miri: export MIRIFLAGS = -Zmiri-ignore-leaks
miri:
	cargo +nightly miri test --package remx-memory
	cargo +nightly miri test --package remx-runtime --lib buffer
	cargo +nightly miri test --package remx --test arrays

# Tests a card, and times it beside PyTorch.
check-gpu: test-gpu bench-gpu

# The C library needs no Python. It shares all but its own crate with the build that `pip install` makes.
PREFIX ?= /usr/local
install-capi:
	cargo build --release --package remx-capi --features "$(FEATURES)"
	crates/bindings/c/install "$${CARGO_TARGET_DIR:-target}/release" "$(PREFIX)"

# Wheels that need no compiler, for any Linux with glibc 2.28, and an sdist, in dist/. Zig links for both processors.
WHEEL_TARGETS ?= x86_64-unknown-linux-gnu aarch64-unknown-linux-gnu
wheels: .venv-wheels/built
	rustup target add $(WHEEL_TARGETS)
	export PATH=$(abspath .venv-wheels/bin):$$PATH; for target in $(WHEEL_TARGETS); do \
		python -m build --wheel --no-isolation \
			-C build-args="--zig --target $$target --compatibility manylinux_2_28" || exit; \
	done; python -m build --sdist --no-isolation
	.venv-wheels/bin/python -m build --wheel --outdir dist wheels/mxnet-companion

# The kernels' tests, and the README's example on the aarch64 wheel of `make wheels`, under emulation. It needs Debian's
# qemu-user and gcc-aarch64-linux-gnu, and micromamba for an Arm Python. The tests of `splits` only count tasks, slowly.
.PHONY: test-arm
QEMU := qemu-aarch64 -L /usr/aarch64-linux-gnu
test-arm: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER = aarch64-linux-gnu-gcc
test-arm: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER = $(QEMU)
test-arm: .venv-arm/bin/python .venv-wheels/built
	.venv-wheels/bin/pip install --quiet --upgrade --target .venv-arm/packages --only-binary :all: --no-compile \
		--python-version 3.12 --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 dist/remx-*_aarch64.whl
	$(QEMU) .venv-arm/bin/python wheels/try_wheel.py --site .venv-arm/packages --simd neon
	cargo test --release --target aarch64-unknown-linux-gnu --package remx-kernels --package remx-int8 \
		--lib --test references -- --skip splits

# Type-checks the extension for other systems. mimalloc's build script is left out, since it needs their C compilers.
.PHONY: check-platforms
PLATFORMS ?= x86_64-pc-windows-msvc aarch64-apple-darwin
check-platforms:
	rustup target add $(PLATFORMS)
	for target in $(PLATFORMS); do \
		PYO3_NO_PYTHON=1 cargo check --package remx-python --features "$(FEATURES)" --target $$target \
			--config "target.$$target.mimalloc.rustc-link-lib=[]" || exit; \
	done

# mypy reads a stub in place of its module, unless it is given the module by name.
HIDDEN_BY_STUBS = $(wildcard $(patsubst %.pyi,%.py,$(shell find python -name '*.pyi' -not -name '__init__.pyi')))
lint: $(BUILT)
	cargo fmt --check
	PYO3_PYTHON=$(abspath $(BIN)/python) cargo clippy --workspace --all-targets -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/mypy $(HIDDEN_BY_STUBS)

# The type stubs of the modules whose names are made at run time. Run it after adding an operator or a module.
stubs: $(BUILT)
	$(BIN)/python tools/stubs.py

# The manual and the API reference, as a site in target/site. A warning fails it.
docs: $(BUILT) .venv/docs
	$(BIN)/python tools/build_site.py target/site

# `make bench WORKLOADS="resnet50_infer lstm_train"` runs only those.
bench: $(BUILT) .venv-mxnet/built .venv-peers/built
	$(BIN)/python bench/compare.py --remx $(BIN)/python --mxnet .venv-mxnet/bin/python --peers .venv-peers/bin/python $(WORKLOADS)

bench-gpu: $(BUILT) .venv/cuda .venv-peers/built
	$(BIN)/python bench/gpu.py --peers .venv-peers/bin/python $(WORKLOADS)

bench-zoo: $(BUILT) .venv-mxnet/built
	$(BIN)/python bench/compare.py --remx $(BIN)/python --mxnet .venv-mxnet/bin/python --module zoo --floor 1.2 \
		$$($(BIN)/python bench/zoo.py)

# `make bench-cliffs WORKLOADS="topk dot"` runs only the cases with those words in their names.
bench-cliffs: $(BUILT) .venv-mxnet/built
	$(BIN)/python bench/cliffs.py --mxnet .venv-mxnet/bin/python $(WORKLOADS)

bench-scaling: $(BUILT)
	$(BIN)/python bench/scaling.py

# Libraries that are built on MXNet give its losses on remx, and MXNet opens what remx saves.
ecosystem: $(BUILT) .venv-mxnet/built .venv-ecosystem/built
	for check in tests/ecosystem/check_*.py; do PYTHONPATH=python .venv-ecosystem/bin/python -m mxnet.cli run $$check || exit; done
	MXNET_PYTHON=.venv-mxnet/bin/python $(BIN)/pytest -q tests/training/test_opened_by_mxnet.py

# The importer on the node tests of the `onnx` package.
.PHONY: onnx-nodes
onnx-nodes: $(BUILT)
	$(BIN)/python tests/ecosystem/onnx_nodes.py

# Weights from a hub give the outputs of the libraries that they were made for. It downloads three ResNets.
.PHONY: pretrained
pretrained: $(BUILT) .venv-peers/built
	.venv-peers/bin/pip install --quiet timm torchvision transformers requests
	PYTHONPATH=python .venv-peers/bin/python tests/ecosystem/compare_pretrained.py

# Asks MXNet 1.9.1 for the results that tests/training and tests/quantization expect.
recordings: .venv-mxnet/built
	.venv-mxnet/bin/python -m pytest -q tests/training
	.venv-mxnet/bin/python tests/quantization/record.py

# Every fault case, with those that are timed and those that need up to 17 GiB.
faults: $(BUILT)
	$(BIN)/python tests/run_suite.py --each --timeout 300 tests/faults/test_*.py

endurance: $(BUILT)
	$(BIN)/python tests/endurance/kills.py
	$(BIN)/python tests/endurance/batches.py

# Ten minutes for each parser. `fuzz/run 60 text` is a shorter run of one.
fuzz:
	fuzz/run

# Installs remx's requirements and some of its extras. Their names are read here, since pip would build remx for them.
install-extras = $(BIN)/python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
	extras = [name for extra in '$(1)'.split() for name in project['optional-dependencies'][extra]]; \
	print(*project['dependencies'], *extras, sep='\n')" | nice $(BIN)/pip install --quiet --no-compile --requirement /dev/stdin

# The demo's packages are installed in the time that the build leaves a core idle.
$(EXTENSION): $(SOURCES) | $(BIN)/python
	rm -f .venv/built*
	$(call install-extras,demo) & \
	$(BIN)/pip install --quiet --no-deps --editable . $(if $(FEATURES),-C build-args="--features $(FEATURES)"); \
	status=$$?; wait $$! && exit $$status
	touch $@

.venv/tools: pyproject.toml | $(EXTENSION)
	$(call install-extras,dist test lint)
	touch $@

# NVIDIA's wheels take about 2 GB.
.venv/cuda: pyproject.toml | $(BIN)/python
	$(call install-extras,cuda test-gpu)
	touch $@

.venv/docs: | $(BIN)/python
	$(BIN)/pip install --quiet "sphinx>=8,<10" "myst-parser>=4,<6" furo
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv-wheels/built:
	$(PYTHON) -m venv .venv-wheels
	.venv-wheels/bin/pip install --quiet build "maturin[zig]>=1.9,<2" wheel
	touch $@

.venv-arm/bin/python:
	micromamba create --quiet --yes --prefix $(abspath .venv-arm) --platform linux-aarch64 --channel conda-forge python=3.12

.venv-mxnet/built:
	$(PYTHON_FOR_MXNET) -m venv .venv-mxnet
	.venv-mxnet/bin/pip install --quiet mxnet==1.9.1 numpy==1.23.5 scipy==1.11.4 pillow pytest
	touch $@

.venv-ecosystem/built: tests/ecosystem/requirements.txt tests/ecosystem/requirements-no-deps.txt
	$(PYTHON_FOR_MXNET) -m venv .venv-ecosystem
	.venv-ecosystem/bin/pip install --quiet --requirement $<
	.venv-ecosystem/bin/pip install --quiet --no-deps --requirement $(word 2,$^)
	touch $@

.venv-peers/built:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet torch onnxruntime onnx onnxscript numpy openvino
	touch $@
