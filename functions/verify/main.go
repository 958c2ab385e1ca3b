// The verify function takes the fresh look on which the release of an instance rests.
package main

import (
	"github.com/nodedrainer/node-drainer/functions/verify/look"
	"github.com/nodedrainer/node-drainer/internal/nodestep"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

var steps = nodestep.Steps{stage.Verify: look.Verify}

func main() { nodestep.Serve(steps) }
