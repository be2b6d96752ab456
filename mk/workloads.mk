# The tests of workload kinds load those projects' own CRDs, from the releases that test/tools pins. Nothing compiles.
WORKLOAD_CRDS := .cache/workload-crds

test-tools: $(foreach name,trainer trainer-2.1 jobset kuberay,$(WORKLOAD_CRDS)/$(name)/.installed)

# $(call copy-crds,MODULE,FILES) takes them from the module that the first prerequisite pins.
define copy-crds
	go mod download -C $(<D) $(1)
	rm -rf $(@D)
	mkdir -p $(@D)
	install -m 644 "$$(go list -C $(<D) -m -f '{{.Dir}}' $(1))"/$(2) $(@D)
	touch $@
endef

$(WORKLOAD_CRDS)/trainer/.installed: test/tools/trainer/go.mod
	$(call copy-crds,github.com/kubeflow/trainer/v2,manifests/base/crds/trainer.*.yaml)

$(WORKLOAD_CRDS)/trainer-2.1/.installed: test/tools/trainer-2.1/go.mod
	$(call copy-crds,github.com/kubeflow/trainer/v2,manifests/base/crds/trainer.*.yaml)

$(WORKLOAD_CRDS)/jobset/.installed: test/tools/trainer/go.mod
	$(call copy-crds,sigs.k8s.io/jobset,config/components/crd/bases/*.yaml)

$(WORKLOAD_CRDS)/kuberay/.installed: test/tools/kuberay/go.mod
	$(call copy-crds,github.com/ray-project/kuberay/ray-operator,config/crd/bases/*.yaml)
