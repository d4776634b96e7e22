# Each target makes the virtual environment that it needs. PYTHON must be 3.11 or later.
PYTHON ?= python3

.PHONY: demo test lint gpu-check browser

demo: .venv-demo/.installed
	.venv-demo/bin/python examples/demo.py out/demo.png

test: .venv/.installed browser
	OMP_NUM_THREADS=1 .venv/bin/python -m pytest --numprocesses 2 --dist loadfile

lint: .venv/.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# One test opens the dataset report in Chromium. Where it cannot be installed without a password, that test is skipped.
browser:
	@which chromium chromium-browser google-chrome | grep -q . || ! command -v apt-get >/dev/null || [ "$$(id -u)" != 0 ] \
		|| { apt-get update -qq && apt-get install -qq --no-install-recommends chromium >/dev/null; }

# No environment is made for this one: it checks what $(PYTHON) already has, and needs no network.
gpu-check:
	PYTHONPATH="$(CURDIR):$$PYTHONPATH" $(PYTHON) benchmarks/gpu_check.py out/gpu-check.json

.venv-demo/.installed: setup.cfg
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python -m pip install --quiet --editable ".[cpu,demo]"
	touch $@

.venv/.installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --constraint constraints.txt --editable ".[cpu,train,bench,ray,tensorrt-rtx,dev]"
	touch $@
