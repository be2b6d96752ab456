package cli

import (
	"net"

	"github.com/spf13/cobra"

	"tutti.dev/tutti/internal/model/serve"
)

// listenFlags are --host and --port.
type listenFlags struct {
	host string
	port int
}

func addListen(cmd *cobra.Command, port int) *listenFlags {
	l := new(listenFlags)
	cmd.Flags().StringVar(&l.host, "host", "127.0.0.1", "the `address` to listen on")
	cmd.Flags().IntVar(&l.port, "port", port, "the port to listen on; 0 takes a free one")
	return l
}

// listen also puts the port that it got in place of 0.
func (l *listenFlags) listen() (net.Listener, error) {
	listener, err := serve.Listen(l.host, l.port)
	if err == nil {
		l.port = listener.Addr().(*net.TCPAddr).Port
	}
	return listener, err
}
