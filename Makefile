# Each target creates the virtual environment that it needs. PYTHON must be 3.11 or later.
PYTHON ?= python3

# Two workers with one thread each. They take whole files, in the order that tests/support/slow_tests.py sets.
PYTEST = OMP_NUM_THREADS=1 .venv/bin/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-fast test-integrations lint gpu-check browser backbone

demo: .venv-demo/.installed
	.venv-demo/bin/python examples/demo.py out/demo.png

test: .venv/.installed .venv/openvino/.installed browser backbone
	$(PYTEST)
	PYTHONPATH=.venv/openvino .venv/bin/python -m pytest tests/backends/test_conformance.py tests/backends/test_openvino.py -k openvino

# Other programs drive tightbox here, each in an environment of its own. The rules are in tests/integrations/*.mk.
test-integrations: test-examples test-fiftyone test-label-studio

# Every test that is not slow: no training, no browser, and no import of torch.
test-fast: .venv/.installed
	$(PYTEST) --fast

lint: .venv/.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# Some tests open a page in Chromium. This installs it if it is missing and we are root on a system with apt.
# Without Chromium, they are skipped.
browser:
	@which chromium chromium-browser google-chrome | grep -q . || ! command -v apt-get >/dev/null || [ "$$(id -u)" != 0 ] \
		|| { apt-get update -qq && apt-get install -qq --no-install-recommends chromium >/dev/null; }

# The tests of the shipped detector read its backbone from Hugging Face's cache. Without a network, they are skipped.
backbone: .venv/.installed
	-.venv/bin/python -c "from runtime.bundles.manifest import read_detector_bundle; \
		from huggingface_hub import hf_hub_download; weights = read_detector_bundle(None).backbone; weights.read(); \
		hf_hub_download(weights.repo, 'config.json', revision=weights.revision)"

# This target creates no environment. It checks the packages that $(PYTHON) already has, and needs no network.
gpu-check:
	PYTHONPATH="$(CURDIR):$$PYTHONPATH" $(PYTHON) benchmarks/gpu_check.py out/gpu-check.json

.venv-demo/.installed: setup.cfg
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python -m pip install --quiet --editable ".[cpu,demo]"
	touch $@

.venv/.installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --constraint constraints.txt --editable ".[cpu,train,bench,ray,tensorrt-rtx,serve,dev]"
	touch $@

# It is kept off the path, or backend="auto" would take it in every test.
.venv/openvino/.installed: .venv/.installed
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --upgrade --no-deps --target $(@D) openvino openvino-telemetry
	touch $@

include $(wildcard tests/integrations/*.mk)
