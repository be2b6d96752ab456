package fabric

import (
	"regexp"
	"strings"

	"tutti.dev/tutti/trainer"
)

// Transport is how NCCL moves data between nodes. One that a plug-in provides has that plug-in's name.
type Transport string

// The transports that NCCL has built in.
const (
	GPUDirect Transport = "GPUDirect RDMA"
	RDMA      Transport = "RDMA"
	Sockets   Transport = "sockets"
)

var (
	chosenNetwork = regexp.MustCompile(`NCCL INFO Using network (\S+)`)
	// NCCL's summary "GDR 1" proves nothing: it stays true where no connection leaves the node.
	usesGPUDirect = regexp.MustCompile(`via NET/\S+/GDRDMA`)
)

// FoundNoRDMA reports whether NCCL says in a log that it has no RDMA device.
func FoundNoRDMA(log string) bool { return trainer.NoRDMA.MatchString(log) }

// TransportOf reads a log written under NCCL_DEBUG=INFO. It returns "" while NCCL has chosen nothing.
func TransportOf(log string) Transport {
	match := chosenNetwork.FindStringSubmatch(log)
	switch {
	case match == nil:
		return ""
	case match[1] == "Socket":
		return Sockets
	case usesGPUDirect.MatchString(log):
		return GPUDirect
	case strings.HasPrefix(match[1], "IB"):
		return RDMA
	}
	return Transport(match[1])
}
