package provenance

import "testing"

func TestALabelPutsNoEscapeCodeIntoTheCard(t *testing.T) {
	if got := code("f1/\x1b[31mré\u009b\a\u202ed"); got != "`f1/\ufffd[31mré\ufffd\ufffd\ufffdd`" {
		t.Errorf("got %q", got)
	}
}
