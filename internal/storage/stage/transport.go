package stage

import (
	"context"
	"net"
	"net/http"
	"time"
)

const (
	connectLimit = 10 * time.Second
	// silenceLimit turns a connection that has stalled into one that was cut.
	silenceLimit = 2 * time.Minute
)

// newTransport speaks HTTP/1.1, so that blocks get a connection each, and leaves content encodings alone.
func newTransport() *http.Transport {
	return &http.Transport{
		Proxy: http.ProxyFromEnvironment,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := (&net.Dialer{Timeout: connectLimit}).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return watchedConn{conn}, nil
		},
		TLSHandshakeTimeout: connectLimit,
		MaxIdleConnsPerHost: filesAtOnce + blocksAtOnce,
		IdleConnTimeout:     30 * time.Second,
		DisableCompression:  true,
	}
}

type watchedConn struct{ net.Conn }

func (c watchedConn) Read(data []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(silenceLimit))
	return c.Conn.Read(data)
}

func (c watchedConn) Write(data []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(silenceLimit))
	return c.Conn.Write(data)
}
