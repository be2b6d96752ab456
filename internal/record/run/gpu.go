package run

import "cmp"

// GPUUse is how much of a GPU a run takes. All of it is zero on a CPU.
type GPUUse struct {
	// GPUMemory is the most bytes that have been in use, of the card's GPUMemoryTotal.
	GPUMemory      float64 `json:"gpu_memory_bytes,omitempty"`
	GPUMemoryTotal float64 `json:"gpu_memory_total_bytes,omitempty"`
	// MFU is the share of the card's peak rate, from 0 to 1. It is zero for a card whose rate is unknown.
	MFU float64 `json:"mfu,omitempty"`
}

// update takes the fields that are set, and keeps the others.
func (u *GPUUse) update(news GPUUse) {
	u.GPUMemory = cmp.Or(news.GPUMemory, u.GPUMemory)
	u.GPUMemoryTotal = cmp.Or(news.GPUMemoryTotal, u.GPUMemoryTotal)
	u.MFU = cmp.Or(news.MFU, u.MFU)
}

// applyGPU takes what an event says of the device.
func (s *Status) applyGPU(e Event) {
	switch {
	case e.Setup != nil:
		// A run may be resumed on another device, of which the old figures say nothing.
		if e.Setup.GPUMemoryTotal != s.GPUMemoryTotal {
			s.GPUUse = GPUUse{GPUMemoryTotal: e.Setup.GPUMemoryTotal}
		}
		s.DeviceName = e.Setup.DeviceName
	case e.Kind == EventProgress:
		s.update(e.GPUUse)
	case e.Kind == EventMetrics:
		s.update(GPUUse{GPUMemory: e.Further["gpu_memory_bytes"], MFU: e.Further["mfu"]})
	}
}
