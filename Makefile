PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python \
	--constraints .ci/constraints.txt --editable
# Cells cannot write bytecode, so it is compiled here. The libraries' own tests, which are large,
# are left out, and so is any file that does not compile.
COMPILE := $(BIN)/python -m compileall -qq -j0 -x 'site-packages/.*/tests/'

.PHONY: run test platforms arm64 python3.14 podman lint bench soak pods pins

run: .venv/.has-data ## Install what the service needs, then start it
	@.ci/system-packages run
	@$(BIN)/toolcell serve $(ARGS)

test: .venv/.has-dev ## Install what the tests need, then run them all
	@.ci/system-packages test
	@$(COMPILE) service jail || true
	PATH="$(CURDIR)/.venv/programs/bin:$$PATH" $(BIN)/pytest --numprocesses=auto $(ARGS)

platforms: .venv/.has-dev ## As root: test the jail on emulated arm64, Python 3.14 and Podman
	@.ci/system-packages platforms
	@$(MAKE) --no-print-directory --jobs=2 --keep-going --output-sync arm64 python3.14 podman

arm64:
	PYTHONPATH=tests $(BIN)/python tests/platforms/arm64.py tests/platforms/arm64.sh

python3.14:
	@$(BIN)/uv venv --quiet --allow-existing --python .venv/$@/bin/python .venv/on-$@
	@$(BIN)/uv pip install --quiet --python .venv/on-$@ --constraints .ci/constraints.txt --editable '.[dev]'
	@.venv/on-$@/bin/python -m compileall -qq -x 'site-packages/(.*/tests|moto|mypyc?|playwright)/' \
		.venv/on-$@/lib service jail || true
	.venv/on-$@/bin/pytest @tests/platforms/python.txt $(ARGS)

podman:
	PATH="$(CURDIR)/.venv/programs/bin:$$PATH" $(BIN)/pytest @tests/platforms/podman.txt $(ARGS)

lint: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.has-dev .venv/.has-bench ## Time calls beside their peers
	@.ci/system-packages run && .ci/system-packages docker
	PYTHONPATH=tests $(BIN)/python benchmarks/calls.py $(ARGS)

soak: .venv/.has-dev
	@.ci/system-packages run
	PYTHONPATH=tests $(BIN)/python benchmarks/soak.py $(ARGS)

pods: .venv/.has-dev ## As root: run the Helm chart's pods on a cluster in namespaces of its own
	@.ci/system-packages pods
	PATH="$(CURDIR)/.venv/programs/bin:$$PATH" PYTHONPATH=tests $(BIN)/python tests/deploy/pods.py

pins: $(BIN)/uv ## Move the pinned versions to the newest that pyproject.toml allows
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --all-extras \
		--no-header --no-annotate pyproject.toml --output-file .ci/constraints.txt
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --no-header --no-annotate \
		examples/frameworks/requirements.txt clients/python/pyproject.toml --output-file .ci/frameworks.txt

$(BIN)/uv:
	@PYTHON="$(PYTHON)" .ci/system-packages python
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint .ci/constraints.txt uv

.venv/.has-%: pyproject.toml .ci/constraints.txt | $(BIN)/uv
	@echo "Installing Python packages into .venv"
	@$(INSTALL) '.[$*]'
	@$(COMPILE) .venv/lib || true
	@touch $@
