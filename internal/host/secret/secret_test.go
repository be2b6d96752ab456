package secret

import (
	"encoding/json"
	"os"
	"testing"
)

func TestCredentialsAreBlankedOutAsByTheAgent(t *testing.T) {
	var cases struct{ Environ, Lines map[string]string }
	text, err := os.ReadFile("../../../trainer/tests/redaction.json")
	if err != nil || json.Unmarshal(text, &cases) != nil || len(cases.Lines) == 0 {
		t.Fatal("cannot read the cases:", err)
	}
	var environ []string
	for name, value := range cases.Environ {
		environ = append(environ, name+"="+value)
	}
	for line, want := range cases.Lines {
		if got := Redactor(environ, nil).Replace(line); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
