// The deletenode function removes the Node of a terminated instance. It comes after the volume
// wait, because the out-of-service taint frees volumes only while the Node exists.
package main

import (
	"context"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/nodestep"
)

func main() {
	nodestep.Serve(drain.DeleteNode, func(ctx context.Context, run *nodestep.Run) error {
		d := run.Doc
		if err := run.Kube.DeleteNode(ctx, run.Node); err != nil {
			return err
		}
		d.Node.Delete, d.Summary = false, "deleted node "+d.Node.Name+": its instance is terminated"
		run.Tell(ctx, "NodeDeleted", false)
		return nil
	})
}
