# The tests of queues and of `tutti cluster` load Kueue's own CRDs, from the release that test/tools/kueue pins.
KUEUE_CRDS := .cache/kueue-crds

# The test of nettest's script asks the binary for its Python.
test-tools: build $(KUEUE_CRDS)/kueue.x-k8s.io_workloads.yaml

$(KUEUE_CRDS)/kueue.x-k8s.io_workloads.yaml: test/tools/kueue/go.mod
	go mod download -C test/tools/kueue sigs.k8s.io/kueue
	mkdir -p $(@D)
	install -m 644 "$$(go list -C test/tools/kueue -m -f '{{.Dir}}' sigs.k8s.io/kueue)"/config/components/crd/bases/*.yaml $(@D)
