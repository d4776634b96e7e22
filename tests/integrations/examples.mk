# Included by the Makefile. The C++ program and the web page each get their ONNX Runtime from their own registry.
.PHONY: test-examples

test-examples: .venv/.installed .venv-cpp/.installed .venv-web/.installed browser
	OMP_NUM_THREADS=1 .venv/bin/python -m pytest tests/integrations/test_packed_examples.py

.venv-cpp/.installed: tests/integrations/examples.mk
	@command -v micromamba >/dev/null || { echo "test-examples needs micromamba, to install ONNX Runtime" >&2; exit 1; }
	rm -rf .venv-cpp
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv-cpp" \
		--override-channels --channel conda-forge "onnxruntime-cpp=1.24.2=*_cpu"
	touch $@

.venv-web/.installed: examples/web/package.json
	@command -v npm >/dev/null || { echo "test-examples needs npm, to install onnxruntime-web" >&2; exit 1; }
	rm -rf .venv-web
	mkdir .venv-web
	cp examples/web/package.json .venv-web
	npm install --prefix .venv-web --ignore-scripts --no-package-lock --no-audit --no-fund --fetch-retries 5
	touch $@
