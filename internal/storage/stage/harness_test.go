package stage

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"tutti.dev/tutti/internal/storage/stage/s3test"
	"tutti.dev/tutti/internal/testserver"
)

var s3 s3test.Shared

func TestMain(m *testing.M) {
	cache, err := os.MkdirTemp("", "tutti-cache-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(cache)
	os.Setenv("TUTTI_CACHE", cache)
	defer s3.Stop()
	m.Run()
}

// large spans three blocks, the last of them short.
const large = 2*usualBlock + 12345

type tree map[string][]byte

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (files tree) write(t *testing.T, dir string) string {
	t.Helper()
	for name, content := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), content, 0o644))
	}
	return dir
}

// expect fails unless dir holds these files and no others.
func (files tree) expect(t *testing.T, dir string) {
	t.Helper()
	found := 0
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(path)
		name, _ := filepath.Rel(dir, path)
		if want, wanted := files[name]; !wanted || !bytes.Equal(content, want) {
			t.Errorf("%s is unexpected, or differs", name)
		}
		found++
		return err
	}))
	if found != len(files) {
		t.Fatalf("%s has %d files, want %d", dir, found, len(files))
	}
}

func open(t *testing.T, endpoint, location string) Store {
	t.Helper()
	keys := Credentials{Endpoint: endpoint, AccessKeyID: s3test.AccessKey, SecretAccessKey: s3test.SecretKey}
	store, err := Opener{Credentials: keys}.Open(t.Context(), location)
	must(t, err)
	return store
}

func copyAll(t *testing.T, src, dst Store) Progress {
	t.Helper()
	done, err := Copy(t.Context(), src, dst, Options{})
	must(t, err)
	return done
}

// interrupt stops a copy once a block has arrived.
func interrupt(t *testing.T, src, dst Store) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := Copy(ctx, src, dst, Options{Progress: func(p Progress) {
		if p.Moved >= usualBlock {
			cancel()
		}
	}}); err == nil {
		t.Fatal("an interrupted copy reported success")
	}
}

// claim runs the real file server on a folder. cut ends the link that is in use.
func claim(t *testing.T) (session *Session, dir string, cut func()) {
	t.Helper()
	if _, err := exec.LookPath("python3"); err != nil {
		testserver.Missing(t, "python3 is missing")
	}
	dir = t.TempDir()
	var servers sync.WaitGroup
	session, err := newSession(
		t.Context(),
		"pvc://test",
		func(ctx context.Context, command []string, stdin io.Reader, stdout io.Writer) error {
			servers.Add(1)
			defer servers.Done()
			server := exec.CommandContext(ctx, command[0], command[1:]...)
			server.Stdin, server.Stdout, server.Stderr = stdin, stdout, os.Stderr
			return server.Run()
		},
		dir,
	)
	must(t, err)
	t.Cleanup(func() {
		must(t, session.Close())
		servers.Wait()
	})
	return session, dir, func() { session.remote.link.cut(io.ErrClosedPipe) }
}

// wire returns an endpoint that relays TCP to the given one, and lets meddle change or cut what passes.
func wire(t *testing.T, endpoint string, meddle func(data []byte) (cut bool)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	relay := func(from, to net.Conn) {
		defer from.Close()
		defer to.Close()
		for data := make([]byte, 64<<10); ; {
			n, err := from.Read(data)
			if err != nil || meddle(data[:n]) {
				return
			}
			_, _ = to.Write(data[:n])
		}
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if server, err := net.Dial("tcp", strings.TrimPrefix(endpoint, "http://")); err == nil {
				go relay(client, server)
				go relay(server, client)
			}
		}
	}()
	return "http://" + listener.Addr().String()
}

// atMark makes a meddler that acts the given number of times on what passes with the mark in it.
func atMark(mark []byte, times int64, act func(found []byte) bool) (meddle func([]byte) bool, seen *atomic.Int64) {
	seen = new(atomic.Int64)
	return func(data []byte) bool {
		at := bytes.Index(data, mark)
		return at >= 0 && seen.Add(1) <= times && act(data[at:])
	}, seen
}

func cutHere([]byte) bool { return true }

func flipBit(found []byte) bool {
	found[0] ^= 1
	return false
}
