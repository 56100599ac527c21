PYTHON ?= python3
BIN := .venv/bin
# On Linux, PyTorch and Triton let the tests run the GPU engine under Triton's interpreter.
TORCH ?= torch==2.13.0
INTERPRETER := $(if $(filter Linux,$(shell uname -s)),"$(TORCH)" triton)
UNSLOWED := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE

.PHONY: demo docs test lint test-gpu benchmark benchmark-gpu

demo: .venv/demo.installed
	$(BIN)/python examples/flights.py

docs: .venv/docs.installed
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/site

test: lint
	$(BIN)/pytest

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-gpu: .venv/dev.installed
	WELLPOSED_TEST_DEVICE=cuda $(BIN)/pytest tests/engines

benchmark: .venv/demo.installed
	$(UNSLOWED) $(BIN)/python -m benchmarks.fits

benchmark-gpu: .venv/dev.installed
	$(UNSLOWED) $(BIN)/python -m benchmarks.gpu

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

.venv/dev.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]" $(INTERPRETER)
	touch $@
