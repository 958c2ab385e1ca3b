// The launchcheck function looks once at whether a new instance has become a Ready Node.
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/ownership"
	"github.com/nodedrainer/node-drainer/internal/signin"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

func main() {
	env := lambdaenv.Init()
	clusters := signin.New(env.Deployment, env.AWS)
	lambdaenv.Serve(env, func(ctx context.Context, d drain.LaunchDocument) (drain.LaunchDocument, error) {
		return check(ctx, env, clusters, d)
	})
}

func check(ctx context.Context, env *lambdaenv.Env, clusters *signin.Clusters, d drain.LaunchDocument) (drain.LaunchDocument, error) {
	ctx, cancel := context.WithTimeout(ctx, timing.StepLimit)
	defer cancel()
	id := d.Request.InstanceID
	// Only this look decides, whatever the execution was started with.
	d.WaitSeconds, d.Abandon, d.Caught, d.Node = 0, false, nil, ""
	if d.Request.Detail == "WarmPool" {
		d.Summary = id + " is entering the warm pool, and joins no cluster yet"
		return d, nil
	}
	node, err := findNode(ctx, env, clusters, d)
	if err != nil {
		return d, err
	}
	state := "has not joined"
	if node != nil {
		d.Node, state = node.Name, "is node "+node.Name+", which is not Ready"
	}
	switch waited := env.Now().Sub(d.Request.Time); {
	case node != nil && node.Ready:
		d.Summary = id + " is node " + node.Name + ", and Ready"
	case waited >= env.Deployment.Launch.Timeout.Std():
		d.Abandon, d.Summary = true, fmt.Sprintf("%s %s after %s", id, state, env.Deployment.Launch.Timeout)
	default:
		d.WaitSeconds, d.Summary = int(min(max(waited/4, time.Second), drain.ShortPoll)/time.Second), "waiting: "+id+" "+state
	}
	return d, nil
}

// findNode returns nil only if every cluster that the instance may join was read.
func findNode(ctx context.Context, env *lambdaenv.Env, clusters *signin.Clusters, d drain.LaunchDocument) (*kube.Node, error) {
	instance, err := env.AWS.Instance(ctx, d.Request.InstanceID)
	if err != nil {
		return nil, err
	}
	group, err := env.AWS.Group(ctx, d.Request.Group)
	if err != nil {
		return nil, err
	}
	var names []string
	if name, tagged := ownership.ServedCluster(env.Deployment.Settings, instance.Tags, group.Tags); name != "" {
		names = []string{name}
	} else if !tagged && !env.Deployment.DiscoverClusters {
		names, _ = clusters.Names(ctx) // without discovery, this makes no call
	}
	if len(names) == 0 {
		return nil, failure.New(failure.ClusterMisconfigured, "no tag of "+instance.ID+" names a cluster of ours", "tag its group")
	}
	for _, name := range names {
		var node *kube.Node
		err := clusters.Use(ctx, name, func(client *kube.Client) (err error) {
			node, err = client.FindNode(ctx, instance.ID, instance.Zone, instance.Type)
			return err
		})
		if node != nil || err != nil {
			return node, err
		}
	}
	return nil, nil
}
