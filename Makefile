# Requires Rust, Python 3 and a C++ compiler. libtorch comes from the PyTorch wheel, which is installed once into
# the cache directory, unless LIBTORCH points to a libtorch of the same version.

TORCH_VERSION := 2.11.0
TORCH_SERIES := $(basename $(TORCH_VERSION))
PYTHON ?= python3
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/graphcluster
TORCH_VENV := $(CACHE)/torch-$(TORCH_VERSION)
LINT_VENV := $(CACHE)/lint
TEST_VENV := $(CACHE)/tests
GRAPHCLUSTER_WEED ?= $(or $(shell command -v weed),$(CACHE)/seaweedfs/bin/weed)
# PostgreSQL refuses to run as root, and another user cannot read root's cache directory.
POSTGRES_PREFIX := $(if $(filter 0,$(shell id -u)),/var/cache/graphcluster,$(CACHE))/postgresql
GRAPHCLUSTER_POSTGRES ?= $(or $(shell command -v postgres),$(lastword $(wildcard /usr/lib/postgresql/*/bin/postgres)),$(POSTGRES_PREFIX)/bin/postgres)
TARGET := $(or $(CARGO_TARGET_DIR),target)
BINARY := $(TARGET)/release/graphcluster
BUNDLE := $(TARGET)/graphcluster-cuda

ifeq ($(LIBTORCH),)
TORCH_PYTHON := $(firstword $(wildcard $(TORCH_VENV)/bin/python) $(PYTHON))
PYTHON_SERIES := $(shell $(TORCH_PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')
override LIBTORCH := $(TORCH_VENV)/lib/python$(PYTHON_SERIES)/site-packages/torch
TORCH_INSTALL := $(LIBTORCH)/version.py
endif
export LIBTORCH

# Every command selects the same packages and profile, so that they all share one build.
CARGO_FLAGS := --release --workspace --locked

RUN_PYTHON := PYTHONPATH="$(CURDIR)/python" "$(TEST_VENV)/bin/python"

# Name filters for the #[ignore] tests whose prerequisite is present.
TEST_BROWSER := $(or $(GRAPHCLUSTER_BROWSER),$(shell command -v chromium || command -v chromium-browser || command -v google-chrome))
OPTIONAL_TESTS := $(strip $(if $(GRAPHCLUSTER_DATASETS),public_graphs::) $(if $(TEST_BROWSER),report::in_browser::))

.PHONY: build python wheel demo test test-install bench-engine bench-interfaces lint options bundle libtorch

build: libtorch
	cargo build $(CARGO_FLAGS)

# Makes python/graphcluster importable in place, and adds the torch package at LIBTORCH to the tests' environment.
python: build $(TEST_VENV)/requirements.txt
	ln -sf "$(abspath $(TARGET))/release/libgraphcluster_native.so" python/graphcluster/_native.abi3.so
	@test -f "$(LIBTORCH)/version.py" || { echo "LIBTORCH=$(LIBTORCH) is not a torch package. Set it to the directory of one, or unset it." >&2; exit 1; }
	echo "$(abspath $(LIBTORCH)/..)" > "$$(echo "$(TEST_VENV)"/lib/python3*/site-packages)/torch.pth"

wheel: libtorch $(TEST_VENV)/requirements.txt
	"$(TEST_VENV)/bin/maturin" build --release --out "$(TARGET)/wheels"

demo: build
	"$(BINARY)" run pipelines/demo.yaml
	"$(BINARY)" sql "SELECT * FROM 'pipelines/out/summary.csv'"

test: python $(GRAPHCLUSTER_WEED) $(GRAPHCLUSTER_POSTGRES)
	cargo test $(CARGO_FLAGS)
	$(if $(OPTIONAL_TESTS),cargo test $(CARGO_FLAGS) --test product -- --ignored $(OPTIONAL_TESTS))
	GRAPHCLUSTER_BIN="$(BINARY)" GRAPHCLUSTER_WEED="$(GRAPHCLUSTER_WEED)" GRAPHCLUSTER_POSTGRES="$(GRAPHCLUSTER_POSTGRES)" \
		$(RUN_PYTHON) -m pytest -p no:cacheprovider tests/system

# Installs the wheel, and the HEAD commit through pip and cargo, into empty environments, and runs them there.
test-install: wheel
	CARGO_TARGET_DIR="$(abspath $(TARGET))" "$(TEST_VENV)/bin/python" -m pytest -p no:cacheprovider tests/install

# ARGS are passed to engine/examples/benchmark.rs. `cargo run` has no --workspace, so it could not share the build.
bench-engine: libtorch
	cargo build $(CARGO_FLAGS) --example benchmark
	"$(TARGET)/release/examples/benchmark" $(ARGS)

# ARGS are passed to benches/interfaces.py.
bench-interfaces: python
	cargo build $(CARGO_FLAGS) --example interfaces
	$(RUN_PYTHON) benches/interfaces.py --bin "$(BINARY)" $(ARGS)

lint: libtorch $(LINT_VENV)/requirements.txt
	cargo fmt --all --check
	cargo clippy $(CARGO_FLAGS) --all-targets -- --deny warnings
	"$(LINT_VENV)/bin/ruff" check --no-cache .
	"$(LINT_VENV)/bin/ruff" format --no-cache --check .
	git ls-files -z '*.py' '*.pyi' ':!tests' | xargs -0 -r "$(LINT_VENV)/bin/mypy" --cache-dir "$(CACHE)/mypy"

# Regenerates docs/options.md and the JSON Schema of pipelines from the declarations in the code.
options: libtorch
	UPDATE_DOCS=1 cargo test $(CARGO_FLAGS) --test product options_page
	"$(BINARY)" schema > pipelines/pipeline.schema.json

# Packs the command, the engine's tests and the benchmarks, for a machine with a GPU and PyTorch.
bundle: build
	rm -rf "$(BUNDLE)" && mkdir "$(BUNDLE)"
	strip -o "$(BUNDLE)/graphcluster" "$(BINARY)"
	strip -o "$(BUNDLE)/engine-tests" "$$(cargo test $(CARGO_FLAGS) --no-run --message-format json \
		| sed -n 's/.*"executable":"\([^"]*graphcluster_engine-[^"]*\)".*/\1/p')"
	cp benches/agreement.py benches/cuda.sh benches/harness.py benches/speed.py benches/synthesize.py "$(BUNDLE)"
	XZ_OPT="-2 -T0" tar -C "$(TARGET)" -cJf "$(BUNDLE).tar.xz" graphcluster-cuda
	@ls -lh "$(BUNDLE).tar.xz"

libtorch: $(TORCH_INSTALL)
	@grep -qsF '"$(TORCH_SERIES).' "$(LIBTORCH)/include/torch/headeronly/version.h" \
		|| { echo "LIBTORCH=$(LIBTORCH) is not libtorch $(TORCH_SERIES). Set it to that version, or unset it to install one." >&2; exit 1; }

$(TORCH_INSTALL):
	$(PYTHON) -m venv "$(TORCH_VENV)"
	"$(TORCH_VENV)/bin/pip" install --no-compile torch==$(TORCH_VERSION)

$(LINT_VENV)/requirements.txt: .ci/requirements.txt
$(TEST_VENV)/requirements.txt: tests/system/requirements.txt
$(LINT_VENV)/requirements.txt $(TEST_VENV)/requirements.txt:
	$(PYTHON) -m venv "$(@D)"
	"$(@D)/bin/pip" install --quiet --no-compile --requirement $<
	cp $< "$@"

$(CACHE)/seaweedfs/bin/weed:
	@command -v micromamba >/dev/null \
		|| { echo "The tests need SeaweedFS 4.18 or later: put weed, or micromamba to install it, on the PATH." >&2; exit 1; }
	micromamba create --quiet --yes --prefix "$(CACHE)/seaweedfs" --channel conda-forge 'seaweedfs>=4.18'

$(POSTGRES_PREFIX)/bin/postgres:
	@command -v micromamba >/dev/null \
		|| { echo "The tests need PostgreSQL: put postgres, or micromamba to install it, on the PATH." >&2; exit 1; }
	micromamba create --quiet --yes --prefix "$(POSTGRES_PREFIX)" --channel conda-forge postgresql
