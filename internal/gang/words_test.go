package gang

import "testing"

func TestLastWords(t *testing.T) {
	const (
		stopping = "W1225 api.py:900] Sending process 12 closing signal SIGTERM\n"
		summary  = " local_rank: 0 (pid: 11)\nTraceback (most recent call last):\nRoot Cause (first observed failure):\n"
	)
	for log, want := range map[string]string{
		"":                   "",
		"step 1\nKeyError\n": "step 1\nKeyError",
		"[rank0]: KeyError\n" + stopping + "E1225 api.py:874] failed (exitcode: 1)" + summary: "[rank0]: KeyError",
		"loading\nERROR:api:failed (exitcode: -9)" + summary:                                  "loading\ntorchrun: a process failed (exitcode: -9) local_rank: 0 (pid: 11)",
	} {
		if got := LastWords(log); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestEchoesAreToldFromCauses(t *testing.T) {
	for words, want := range map[string]bool{
		"RuntimeError: [pair.cc:534] Connection closed by peer [10.0.0.2]:4711":  true,
		"torch.distributed.DistNetworkError: Failed to recv, got 0 bytes":        true,
		"RendezvousConnectionError: The connection to the C10d store has failed": true,
		"RuntimeError: [pair.cc:598] writev: Broken pipe":                        true,
		"ConnectionRefusedError: [Errno 111] Connection refused":                 false,
		"ValueError: the loss is nan":                                            false,
		"":                                                                       false,
	} {
		if got := Echo(words); got != want {
			t.Errorf("Echo(%q) = %v", words, got)
		}
	}
}
