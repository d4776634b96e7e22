# Included by the Makefile. FiftyOne gets an environment of its own, since its OpenCV would overwrite the one in .venv.
FIFTYONE_VERSIONS = tests/integrations/fiftyone_versions.txt

.PHONY: test-fiftyone

# The tests start and stop MongoDB themselves. tests/conftest.py needs packages that this environment lacks.
test-fiftyone: .venv-fiftyone/.installed
	OMP_NUM_THREADS=1 .venv-fiftyone/bin/python -m pytest --noconftest tests/integrations/test_fiftyone.py

# uv installs these packages in seconds, where pip takes minutes. MongoDB comes from conda-forge.
.venv-fiftyone/.installed: $(FIFTYONE_VERSIONS) tests/integrations/fiftyone.mk
	@command -v micromamba >/dev/null || { echo "test-fiftyone needs micromamba, to install MongoDB" >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv-fiftyone
	.venv-fiftyone/bin/python -m pip install --quiet uv==0.14.0
	UV_HTTP_TIMEOUT=180 .venv-fiftyone/bin/uv pip install --quiet --python .venv-fiftyone/bin/python \
		--no-deps --requirement $(FIFTYONE_VERSIONS)
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv-fiftyone/mongodb" \
		--override-channels --channel conda-forge mongodb=8.3.7
	touch $@
