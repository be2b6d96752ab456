package install

import (
	"bytes"
	"flag"
	"os"
	"testing"

	"tutti.dev/tutti/internal/image"
	"tutti.dev/tutti/internal/operator"
	"tutti.dev/tutti/internal/testserver"
)

var update = flag.Bool("update", false, "rewrite deploy/operator.yaml")

func defaults() Options {
	return Options{Namespace: DefaultNamespace, Image: image.DefaultTag, LostNodeTimeout: operator.DefaultLostNodeTimeout}
}

func TestDeployIsCurrent(t *testing.T) {
	want := bytes.NewBufferString("# Generated from internal/install by `make manifests`. DO NOT EDIT.\n")
	// The first object is the CRD, which has a file of its own.
	must(t, Print(want, Objects(defaults())[1:]))
	path := testserver.InRepository("deploy/operator.yaml")
	if *update {
		must(t, os.WriteFile(path, want.Bytes(), 0o644))
	}
	got, err := os.ReadFile(path)
	must(t, err)
	if !bytes.Equal(got, want.Bytes()) {
		t.Error("deploy/operator.yaml is out of date: run `make manifests`")
	}
}
