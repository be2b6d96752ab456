package serve

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestAServerTakesNoRankFromATrainJobAndCopiesItsSecret(t *testing.T) {
	var c corev1.Container
	if err := yaml.UnmarshalStrict([]byte(`env:
- {name: MASTER_ADDR, value: run-node-0-0.run}
- {name: WORLD_SIZE, value: "2"}
- {name: RANK, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
- {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: run-environment, key: HF_TOKEN}}}
- {name: API_KEY, valueFrom: {secretKeyRef: {name: theirs, key: API_KEY}}}
- {name: HTTPS_PROXY, value: proxy}`), &c); err != nil {
		t.Fatal(err)
	}
	var h Inherited
	h.Pod.Containers = []corev1.Container{{}}
	h.takeContainer("run", &c, nil)
	got := fmt.Sprint(h.OwnSecret, h.Secrets)
	for _, v := range h.Pod.Containers[0].Env {
		got += " " + v.Name
	}
	if got != "run-environment[theirs] API_KEY HTTPS_PROXY" {
		t.Error(got)
	}
}
