// The taketurn function queues a voluntary drain until it has a slot.
package main

import (
	"github.com/nodedrainer/node-drainer/functions/taketurn/turn"
	"github.com/nodedrainer/node-drainer/internal/nodestep"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

var steps = nodestep.Steps{stage.TakeTurn: turn.Take}

func main() { nodestep.Serve(steps) }
