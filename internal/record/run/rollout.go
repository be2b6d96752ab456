package run

// Rollout is what a completion with tools has besides its last answer.
type Rollout struct {
	Turns []Turn `json:"turns,omitempty"`
	// Lost says why it has no reward.
	Lost string `json:"lost,omitempty"`
	// Overflowed says that the model never saw the last results, which left it no room.
	Overflowed bool `json:"overflowed,omitempty"`
}

// Turn has the role assistant, tool, or gap for those that are left out. Name and Failed are for a tool's result.
type Turn struct {
	Role   string `json:"role"`
	Name   string `json:"name,omitempty"`
	Text   string `json:"text"`
	Failed bool   `json:"failed,omitempty"`
}
