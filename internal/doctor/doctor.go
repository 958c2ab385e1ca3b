// Package doctor holds what is asked of the doctor function, and what it answers.
package doctor

import "github.com/nodedrainer/node-drainer/internal/config"

// Question says how much the doctor function should check.
type Question struct {
	Scope Scope `json:"scope"`
	// Instances are those that the scopes Nodes and Blockers ask about.
	Instances []string `json:"instances,omitempty"`
}

// Scope is a set of checks.
type Scope string

// The scopes.
const (
	SettingsOnly Scope = "settings"
	SignIn       Scope = "sign-in"
	Everything   Scope = "everything"
	Nodes        Scope = "nodes"
	// Blockers is Nodes, and also tells whether each is Free.
	Blockers Scope = "blockers"
)

// Revision is that of a stack which stops bad rolls, can be paused, and restores a Node when asked to.
const Revision = 1

// Report is the doctor function's answer.
type Report struct {
	Version  string          `json:"version"`
	Settings config.Settings `json:"settings"`
	// Revision tells a drainctl what the stack can do. The first release gives none.
	Revision int `json:"revision,omitempty"`
	// LetIn lists the clusters that accepted our identity.
	LetIn  []string `json:"letIn,omitempty"`
	Checks []Check  `json:"checks,omitempty"`
	// Nodes is by instance, and lacks those that could not be read.
	Nodes map[string]Node `json:"nodes,omitempty"`
}

// Node is an instance's Node as it is now. If there is none, its Name is empty.
type Node struct {
	Name        string `json:"name,omitempty"`
	Schedulable bool   `json:"schedulable,omitempty"`
	// Free says that nothing would block a drain.
	Free bool `json:"free,omitempty"`
}

// Check is one thing that was tried. It passed if it has no Fix.
type Check struct {
	Subject string `json:"subject"`
	Finding string `json:"finding"`
	Fix     string `json:"fix,omitempty"`
	// Advice makes a check that passed a warning.
	Advice string `json:"advice,omitempty"`
}
