# Each target makes its own environment from settings.ini. Set PYTHON to choose the interpreter.
PYTHON ?= python3
DEV := .venv-dev/bin

.PHONY: demo test lint lab export readme

demo: .venv-demo/ready
	.venv-demo/bin/rbm-nb demo

test: .venv-dev/ready
	$(DEV)/pytest

lint: .venv-dev/ready
	$(DEV)/ruff check
	$(DEV)/ruff format --check
	$(DEV)/mypy

lab: .venv-dev/ready
	$(DEV)/jupyter lab nbs

export: .venv-dev/ready
	$(DEV)/nbdev-clean
	$(DEV)/nbdev-export

readme: .venv-dev/ready
	$(DEV)/nbdev-test nbs/index.ipynb --save
	$(DEV)/nbdev-clean
	$(DEV)/python tools/readme.py

.venv-%/ready: settings.ini setup.py pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable '.[$*]'
	@touch $@
