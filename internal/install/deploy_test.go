package install

import (
	"bytes"
	"flag"
	"os"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"tutti.dev/tutti/internal/image"
	"tutti.dev/tutti/internal/operator"
	"tutti.dev/tutti/internal/testserver"
)

var update = flag.Bool("update", false, "rewrite deploy/")

func defaults() Options {
	return Options{Namespace: DefaultNamespace, Image: image.DefaultTag, LostNodeTimeout: operator.DefaultLostNodeTimeout}
}

func TestDeployIsCurrent(t *testing.T) {
	objects := Objects(defaults())
	for file, part := range map[string][]client.Object{"deploy/crd.yaml": objects[:1], "deploy/operator.yaml": objects[1:]} {
		want := bytes.NewBufferString("# Generated from internal/install by `make manifests`. DO NOT EDIT.\n")
		if err := Print(want, part); err != nil {
			t.Fatal(err)
		}
		path := testserver.InRepository(file)
		if *update {
			if err := os.WriteFile(path, want.Bytes(), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want.Bytes()) {
			t.Errorf("%s is out of date: run `make manifests` (%v)", file, err)
		}
	}
}
