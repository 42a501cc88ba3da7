PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo gpu test lint wheel bench docs

demo: .venv/installed
	$(BIN)/python examples/terrain.py

test: .venv/installed-test
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: .venv/installed
	rm -rf dist
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .
	$(BIN)/python tests/check_wheel.py dist

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

gpu: .venv/installed-gpu
	$(BIN)/pytest tests/cuda
	$(BIN)/python -m benchmarks gpu- $(ARGS)

docs: .venv/installed-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs site

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-test: .venv/installed
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@

.venv/installed-bench: .venv/installed
	$(BIN)/pip install --quiet --editable ".[bench]"
	touch $@

.venv/installed-gpu: .venv/installed
	$(BIN)/pip install --quiet --editable ".[cuda]" gpytorch pytest
	touch $@

.venv/installed-docs: .venv/installed
	$(BIN)/pip install --quiet --editable ".[docs]"
	touch $@
