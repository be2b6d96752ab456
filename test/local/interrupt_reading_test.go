package local_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestSIGTERMEndsACommandThatIsStillReadingItsRecipe(t *testing.T) {
	u := newUser(t)
	for _, command := range []string{"run", "check", "preview"} {
		path := filepath.Join(u.dir, command+".yaml")
		if err := syscall.Mkfifo(path, 0o600); err != nil {
			t.Fatal(err)
		}
		cmd := u.command(command, path)
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		// This returns once tutti has opened the pipe, which then never ends.
		pipe, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { pipe.Close() })
		if err := cmd.Process.Signal(syscall.SIGTERM); err != nil {
			t.Fatal(err)
		}
		ended := make(chan error, 1)
		go func() { ended <- cmd.Wait() }()
		u.until(command+" has ended", func() bool { return len(ended) > 0 })
		if <-ended == nil {
			t.Errorf("%s succeeded", command)
		}
	}
}
