package kubejob

import (
	"testing"

	"tutti.dev/tutti/internal/recipe/document"
)

func FuzzFromManifests(f *testing.F) {
	f.Add(`kind: PyTorchJob
apiVersion: kubeflow.org/v1
metadata: {name: a}
spec:
  pytorchReplicaSpecs:
    Master: &role {template: {spec: {containers: [{name: pytorch, image: b}]}}}
    Worker: *role
---
{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {d: e}}]}
`, "spec.pytorchReplicaSpecs.Worker.replicas=2")
	f.Add("&all {apiVersion: v1, kind: List, items: [*all]}", "a=b")
	f.Fuzz(func(t *testing.T, text, assignment string) {
		nodes, _ := document.Parse("f.yaml", text)
		var documents []Document
		for _, node := range nodes {
			documents = append(documents, Document{"f.yaml", node})
		}
		if len(documents) == 0 {
			return
		}
		if m, err := FromManifests(documents, []string{assignment}); err == nil && m.Job == nil {
			t.Fatal("accepted without a job")
		}
	})
}
