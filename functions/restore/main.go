// The restore function runs with the sweep. It returns the Nodes of instances that survived their
// event to service, undoing our marks and no others.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/signin"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

func main() {
	env := lambdaenv.Init()
	clusters := signin.New(env.Deployment, env.AWS)
	lambdaenv.Serve(env, func(ctx context.Context, _ json.RawMessage) (any, error) {
		names, err := clusters.Names(ctx)
		failures := make([]error, len(names))
		var visits sync.WaitGroup
		for i, name := range names {
			visits.Go(func() {
				if err := visit(ctx, env, clusters, name); err != nil && !clusters.NotLetIn(name, err) {
					clusters.Forget(name)
					failures[i] = err
				}
			})
		}
		visits.Wait()
		return nil, errors.Join(err, errors.Join(failures...))
	})
}

func visit(ctx context.Context, env *lambdaenv.Env, clusters *signin.Clusters, cluster string) error {
	client, err := clusters.Open(ctx, cluster)
	if err != nil {
		return err
	}
	var nodes []*kube.Node
	var ids []string
	if err := client.EachNode(ctx, marks.LabelDraining, func(node *kube.Node) bool {
		if node.Ready && node.InstanceID != "" {
			nodes, ids = append(nodes, node), append(ids, node.InstanceID)
		}
		return true
	}); err != nil {
		return err
	}
	instances, err := env.AWS.Instances(ctx, ids)
	if err != nil {
		return err
	}
	members, err := env.AWS.Memberships(ctx, ids...)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		member, inGroup := members[node.InstanceID]
		if instance := instances[node.InstanceID]; instance.State == "running" && (!inGroup || member.State == cloud.InService) {
			err = errors.Join(err, restore(ctx, env, client, cluster, node, instance))
		}
	}
	return err
}

func restore(ctx context.Context, env *lambdaenv.Env, client *kube.Client, cluster string, node *kube.Node, instance cloud.Instance) error {
	over, err := claimsOver(ctx, env, node, instance)
	if err != nil || len(over) == 0 {
		return err
	}
	if len(over) < len(node.Marks.Claims) {
		return client.Unmark(ctx, node, over)
	}
	// The marks go last, so that a sweep that dies half-way leaves the next one the same work.
	balancers := env.AWS.Balancers(env.Deployment, nil)
	for id, ports := range node.Marks.Targets {
		// If the label is someone else's, so is the wish to keep the node out of its balancers.
		if node.Excluded() && !node.Marks.Excluded {
			break
		}
		if err := balancers.Register(ctx, id, instance.ID, ports); err != nil && !errors.Is(err, cloud.ErrNoBalancer) {
			return err
		}
	}
	if instance.Tags[marks.TagDrained] != "" {
		if err := env.AWS.UntagDrained(ctx, instance.ID); err != nil {
			return err
		}
	}
	if err := client.Unmark(ctx, node, over); err != nil {
		return err
	}
	const message = "the instance has survived its event: our marks are undone"
	env.Log.Info(message, "cluster", cluster, "node", node.Name, "instance", instance.ID)
	return client.TellNode(ctx, drain.Node{Name: node.Name, UID: node.UID}, kube.Event{Reason: "Restored", Message: message})
}

// claimsOver returns the executions of this stack that have ended and whose reason has passed.
func claimsOver(ctx context.Context, env *lambdaenv.Env, node *kube.Node, instance cloud.Instance) ([]string, error) {
	var over []string
	for _, claim := range node.Marks.Claims {
		if !strings.HasPrefix(claim.Execution, cloud.ExecutionARN(env.StateMachineARN, "")) {
			continue
		}
		survivor := marks.Survivor{LaunchedAt: instance.LaunchedAt, BootID: node.BootID, UncordonedByHand: !node.Unschedulable}
		if claim.Trigger == trigger.Maintenance {
			window, err := env.AWS.MaintenanceWindow(ctx, instance.ID)
			if err != nil {
				return nil, err
			}
			survivor.MaintenancePending = !window.IsZero() && time.Until(window) <= env.Events.MaintenanceLeadTime.Std()
		}
		if !claim.Over(survivor, env.Events.RestoreAfter.Std(), time.Now()) {
			continue
		}
		execution, err := env.AWS.Execution(ctx, claim.Execution)
		if err != nil {
			return nil, err
		}
		// A maintenance drain whose window was moved sleeps until the new one, and cordons again then.
		if execution.Status != cloud.Running || claim.Trigger == trigger.Maintenance {
			over = append(over, claim.Execution)
		}
	}
	return over, nil
}
