# Axolotl's own preparation of data, against which trainer/tests/test_axolotl_tokens.py holds tutti's. It is laid over
# the trainer's environment without its dependencies, most of which are for a GPU. torchao is for test_methods.py.
AXOLOTL := .cache/axolotl
AXOLOTL_PACKAGES := axolotl==0.19.0 addict==2.4.0 colorama==0.4.6 pillow==13.0.0 torchao==0.18.0

.PHONY: axolotl-tools

e2e-local: axolotl-tools

axolotl-tools: dev-tools
	@[ "$$(cat $(AXOLOTL)/.installed 2>/dev/null)" = "$(AXOLOTL_PACKAGES)" ] || { \
		rm -rf $(AXOLOTL) && \
		$(UV) pip install --quiet --python "$$($(TUTTI) env)" --target $(AXOLOTL) --no-deps $(AXOLOTL_PACKAGES) && \
		echo "$(AXOLOTL_PACKAGES)" >$(AXOLOTL)/.installed; }
