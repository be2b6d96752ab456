// Command crdpatch finishes controller-gen's CRD, from stdin to stdout. `make manifests` runs it.
//
// Markers in api/v1 say all that they can. They cannot reach a job's metadata, or Kubernetes' own types within it.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	extv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"
)

const header = "# Generated from api/v1 by `make manifests`. DO NOT EDIT.\n---\n"

func main() {
	if err := run(os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "crdpatch:", err)
		os.Exit(1)
	}
}

func run(in io.Reader, out io.Writer) error {
	text, err := io.ReadAll(in)
	if err != nil {
		return err
	}
	var crd extv1.CustomResourceDefinition
	if err := yaml.UnmarshalStrict(text, &crd); err != nil {
		return err
	}
	if len(crd.Spec.Versions) != 1 {
		return errors.New("controller-gen gave no CRD with exactly one version")
	}
	// Its only annotation is controller-gen's version.
	crd.Annotations = nil
	patch(crd.Spec.Versions[0].Schema.OpenAPIV3Schema)
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&crd)
	if err != nil {
		return err
	}
	delete(fields, "status")
	text, err = yaml.Marshal(fields)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "%s%s", header, text)
	return err
}
