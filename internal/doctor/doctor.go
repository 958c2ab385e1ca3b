// Package doctor holds what is asked of the doctor function, and what it answers.
package doctor

import "github.com/nodedrainer/node-drainer/internal/config"

// Question says how much the doctor function should check.
type Question struct {
	Scope Scope `json:"scope"`
}

// Scope is a set of checks.
type Scope string

// The scopes.
const (
	SettingsOnly Scope = "settings"
	SignIn       Scope = "sign-in"
	Everything   Scope = "everything"
)

// Report is the doctor function's answer.
type Report struct {
	Version  string          `json:"version"`
	Settings config.Settings `json:"settings"`
	// GuardsRolls is false in the answer of a release that would not stop a bad roll.
	GuardsRolls bool `json:"guardsRolls,omitempty"`
	// LetIn lists the clusters that accepted our identity.
	LetIn  []string `json:"letIn,omitempty"`
	Checks []Check  `json:"checks,omitempty"`
}

// Check is one thing that was tried. It passed if it has no Fix.
type Check struct {
	Subject string `json:"subject"`
	Finding string `json:"finding"`
	Fix     string `json:"fix,omitempty"`
	// Advice makes a check that passed a warning.
	Advice string `json:"advice,omitempty"`
}
