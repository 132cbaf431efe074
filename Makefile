# The first Python of 3.14 or later. From outside this folder, pyenv does not insist on the one in .python-version.
FIND = import sys; assert sys.version_info >= (3, 14); print(sys.executable)
PYTHON ?= $(shell for dir in . /; do for name in python3.14 python3.15 python3 python; do \
	(cd $$dir && $$name -c "$(FIND)" 2>/dev/null) && exit; done; done; echo python3)
VENV ?= .venv
BIN = $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test lint docs benchmark

demo: $(VENV)/with-core
	$(BIN)/foldwise demo

test: $(VENV)/with-test
	$(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/with-docs
	$(BIN)/python -m zensical build --strict --clean

benchmark: $(VENV)/with-benchmark
	$(BIN)/python benchmarks/speed.py

$(VENV)/pyvenv.cfg:
	"$(PYTHON)" -m venv $(VENV)

$(VENV)/with-%: pyproject.toml $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter core,$*),,[$*])"
	touch $@
