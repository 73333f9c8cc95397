# Each target makes its own environment from settings.ini. Set PYTHON to choose the interpreter.
PYTHON ?= python3
DEV := .venv-dev/bin

.PHONY: demo test test-install lint lab docs export readme

demo: .venv-demo/ready
	.venv-demo/bin/rbm-nb demo

test: .venv-dev/ready
	$(DEV)/pytest -n 2 --dist loadfile --no-loadscope-reorder --ignore tests/test_package.py

test-install: .venv-dev/ready
	$(DEV)/pytest tests/test_package.py

lint: .venv-dev/ready
	$(DEV)/ruff check
	$(DEV)/ruff format --check
	$(DEV)/mypy

lab: .venv-dev/ready
	$(DEV)/jupyter lab nbs

# nbdev would try to install a missing Quarto with sudo, so we find one first.
ifeq ($(shell command -v quarto),)
WITH_QUARTO := micromamba run --prefix $(CURDIR)/.venv-quarto
docs: .venv-quarto/ready
endif

docs: .venv-dev/ready
	PYTHONPATH=$(CURDIR) $(WITH_QUARTO) $(DEV)/nbdev-docs
	$(DEV)/python tools/check_site.py _docs

.venv-quarto/ready:
	@command -v micromamba >/dev/null || { echo "The site needs Quarto. Put quarto on the PATH (https://quarto.org), or micromamba, which will fetch it from conda-forge." >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --override-channels --channel conda-forge 'quarto>=1.6'
	@touch $@

export: .venv-dev/ready
	$(DEV)/nbdev-clean
	$(DEV)/nbdev-export

readme: .venv-dev/ready
	$(DEV)/nbdev-test nbs/index.ipynb --save
	$(DEV)/nbdev-clean
	$(DEV)/python tools/readme.py

.venv-%/ready: settings.ini setup.py pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 14) and sys.exit("Python 3.14 or newer is needed: make PYTHON=python3.14 ...")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable '.[$*]'
	@touch $@
