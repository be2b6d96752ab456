package job

import "tutti.dev/tutti/internal/recipe"

// EnvScript holds a Reporting as JSON.
const EnvScript = "TUTTI_SCRIPT"

// Reporting is what a script needs in order to report its metrics and its model
// (trainer/tutti_trainer/runtime/script.py).
type Reporting struct {
	Name string `json:"name"`
	// Output is the run's own folder. It is made when the script first uses it.
	Output   string           `json:"output"`
	Tracking *recipe.Tracking `json:"tracking,omitempty"`
	// Origins gives, for the ranks' path of each uploaded model, the user's own.
	Origins map[string]string `json:"origins,omitempty"`
}
