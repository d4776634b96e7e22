# Included by the Makefile. Label Studio gets an environment of its own, since it needs other versions of our libraries.
LABEL_STUDIO_VERSIONS = tests/integrations/label_studio_versions.txt

.PHONY: test-label-studio

test-label-studio: .venv/.installed .venv-label-studio/.installed
	OMP_NUM_THREADS=1 .venv/bin/python -m pytest tests/integrations/test_label_studio.py

# uv installs these packages in seconds, where pip takes minutes.
.venv-label-studio/.installed: $(LABEL_STUDIO_VERSIONS)
	$(PYTHON) -m venv --clear .venv-label-studio
	.venv-label-studio/bin/python -m pip install --quiet uv==0.14.0
	UV_HTTP_TIMEOUT=180 .venv-label-studio/bin/uv pip install --quiet --python .venv-label-studio/bin/python \
		--requirement $(LABEL_STUDIO_VERSIONS)
	touch $@
