// The launchcomplete function ends the launch hook's hold. It needs no cluster, so that a fault of
// ours never makes a group replace its instances for ever.
package main

import (
	"context"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
)

func main() {
	env := lambdaenv.Init()
	lambdaenv.Serve(env, func(ctx context.Context, d drain.LaunchDocument) (drain.LaunchDocument, error) {
		return complete(ctx, env, d)
	})
}

func complete(ctx context.Context, env *lambdaenv.Env, d drain.LaunchDocument) (drain.LaunchDocument, error) {
	result := drain.ResultContinue
	if d.Caught != nil {
		d.Summary = "the cluster could not be read (" + d.Caught.Error + ")"
	} else if d.Abandon {
		result = drain.ResultAbandon
	}
	completed, err := env.AWS.Complete(ctx, cloud.ActionOf(d.Request), result)
	if err != nil {
		return d, err
	}
	if completed {
		d.Summary += "; hook completed with " + result
	} else {
		d.Summary += "; the hook had already been completed"
	}
	env.Log.Info(d.Summary, "instance", d.Request.InstanceID, "node", d.Node)
	return d, nil
}
