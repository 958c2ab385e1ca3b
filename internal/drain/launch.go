package drain

import (
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// The results with which a lifecycle action is completed.
const (
	ResultContinue = "CONTINUE"
	ResultAbandon  = "ABANDON"
)

// LaunchDocument passes between the states of the launch hook's state machine.
type LaunchDocument struct {
	Summary string `json:"summary"`
	// WaitSeconds is 0 once the launch is decided.
	WaitSeconds int `json:"waitSeconds"`
	// Abandon is set only by a successful read, so any failure of ours ends in CONTINUE.
	Abandon bool            `json:"abandon,omitempty"`
	Version int             `json:"version"`
	Request trigger.Request `json:"request"`
	Node    string          `json:"node,omitempty"`
	Caught  *Caught         `json:"error,omitempty"`
}
