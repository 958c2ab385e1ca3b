package main

import (
	"context"
	"errors"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
)

// floorHooks has each hook under the state in which it holds an instance.
var floorHooks = map[string]account.Hook{
	"Pending:Wait":     {Name: "launch", Transition: account.Launching},
	"Terminating:Wait": {Name: "termination", Transition: account.Terminating},
}

// rollByFloor runs the same refresh with no stack. A new instance goes into service as soon as it is a
// Ready Node, and an old one goes as soon as the floor has emptied it.
func rollByFloor(ctx context.Context, f *fleet) error {
	bare, err := f.floor()
	bare.keepsServing = true
	for _, hook := range floorHooks {
		err = errors.Join(err, f.Account.PutHook(sandbox.GroupName, hook))
	}
	if err != nil {
		return err
	}
	groups := autoscaling.NewFromConfig(f.AWSConfig())
	work, ctx := errgroup.WithContext(ctx)
	rolling, done := context.WithCancel(ctx)
	work.Go(func() error { defer done(); return rollByAPI(ctx, f.rig) })
	for begun := map[string]bool{}; sleep(rolling, 50*time.Millisecond) == nil; {
		for _, node := range f.Nodes() {
			hook, held := floorHooks[f.Account.Instance(node.InstanceID).LifecycleState]
			if !held || begun[node.InstanceID+hook.Name] {
				continue
			}
			begun[node.InstanceID+hook.Name] = true
			work.Go(func() error {
				if hook.Transition == account.Terminating {
					if err := bare.drain(ctx, node.Name, f.budgetOf); err != nil {
						return err
					}
				}
				_, err := groups.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
					AutoScalingGroupName: new(sandbox.GroupName), InstanceId: &node.InstanceID,
					LifecycleHookName: &hook.Name, LifecycleActionResult: new(string(account.Continue)),
				})
				return err
			})
		}
	}
	return work.Wait()
}

func (f *fleet) budgetOf(pod corev1.Pod) string {
	if name := pod.Labels["app"]; f.overdrawn[name] != nil {
		return name
	}
	return ""
}
