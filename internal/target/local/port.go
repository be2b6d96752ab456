package local

import (
	"fmt"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// reservation keeps a port from other runs in the seconds before torchrun listens on it.
type reservation struct {
	number int32
	socket int
}

// reservePort binds without listening. Linux then hands the port to nobody else, yet lets torchrun listen on it.
func reservePort() (*reservation, error) {
	syscall.ForkLock.RLock()
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	unix.CloseOnExec(socket)
	syscall.ForkLock.RUnlock()
	if err == nil {
		err = unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	}
	if err == nil {
		err = unix.Bind(socket, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}})
	}
	r := &reservation{socket: socket}
	address, _ := unix.Getsockname(socket)
	bound, ok := address.(*unix.SockaddrInet4)
	if err != nil || !ok {
		r.release()
		return nil, fmt.Errorf("finding a free port: %w", err)
	}
	r.number = int32(bound.Port)
	if runtime.GOOS != "linux" {
		r.release()
	}
	return r, nil
}

func (r *reservation) release() {
	if r != nil && r.socket >= 0 {
		unix.Close(r.socket)
		r.socket = -1
	}
}
