package recipe

// Capabilities is what a target can do. It decides what a run's paths and keys mean.
// The zero value describes processes of this machine.
type Capabilities struct {
	// Remote says that the ranks run on other machines. The target then places the paths, and what only the nodes can
	// reach is taken on trust.
	Remote bool
	// Pods says that replicas are pods, which have an image, claims and a queue.
	Pods bool
	// Secrets says that a credential can reach the nodes without being shown to the cluster's other users.
	Secrets bool
	// PreparedNodes says that the nodes already run, with an interpreter and shared folders that the user set up.
	PreparedNodes bool
	// Packages says that tutti.packages is installed even on this machine, as it is for a script.
	Packages bool
}
