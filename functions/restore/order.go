package restore

import (
	"context"
	"errors"

	"k8s.io/client-go/util/retry"

	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/signin"
)

// restoreOne does not wait for the reasons of the Node's drains to pass, unless AWS is about to take the instance.
// It does wait for the drains to end.
func restoreOne(ctx context.Context, env *lambdaenv.Env, clusters *signin.Clusters, id string) (answer marks.Restored, err error) {
	instance, err := env.AWS.Instance(ctx, id)
	if err != nil {
		return answer, err
	}
	members, err := env.AWS.Memberships(ctx, id)
	switch member, inGroup := members[id]; {
	case err != nil:
		return answer, err
	case env.Deployment.Observes():
		return marks.Restored{Finding: "the stack is in observe mode, and changes nothing"}, nil
	case instance.State != "running":
		return marks.Restored{Finding: id + " is " + instance.State}, nil
	case inGroup && member.State != asg.InService:
		return marks.Restored{Finding: id + " is " + member.State + " in group " + member.Group}, nil
	}
	group, err := env.AWS.Group(ctx, instance.Group())
	if err != nil {
		return answer, err
	}
	cluster, node, err := clusters.NodeOf(ctx, instance, instance.In(group))
	if node == nil {
		return marks.Restored{Finding: "no served cluster has a Node of " + id}, err
	}
	answer = marks.Restored{Cluster: cluster, Node: node.Name}
	err = clusters.Use(ctx, cluster, func(client *kube.Client) (err error) {
		r := restorer{env, client, cluster}
		// A kubelet may update its Node between our read and our patch.
		changed := func(err error) bool { return errors.Is(err, kube.ErrNodeChanged) }
		err = retry.OnError(retry.DefaultRetry, changed, func() (err error) {
			answer.InService, answer.Finding, err = r.restoreNow(ctx, node, instance)
			return err
		})
		if answer.InService {
			err = r.reattachPods(ctx)
		}
		return err
	})
	return answer, err
}

func (r restorer) restoreNow(ctx context.Context, found *kube.Node, instance cloud.Instance) (inService bool, finding string, err error) {
	node, err := r.client.Node(ctx, found.Name)
	if err != nil || node == nil || node.UID != found.UID {
		return false, "its Node has just been deleted", err
	}
	// A Node that was never taken out of service is not being returned to it.
	if len(node.Marks.Claims) > 0 {
		if deadline, err := r.comingDeadline(ctx, node, instance); err != nil || deadline != "" {
			return false, deadline, err
		}
	}
	if campaign, err := r.finishingCampaign(ctx, node); err != nil || campaign != "" {
		return false, "campaign " + campaign + " is taking it down: `drainctl cancel " + campaign + "` stops that", err
	}
	var over []string
	for _, claim := range node.Marks.Claims {
		if !r.ours(claim.Execution) {
			return false, "another stack has drained it too, in " + claim.Execution, nil
		}
		if execution, err := executions.Read(ctx, r.AWS, claim.Execution); err != nil || execution.Status == cloud.Running {
			return false, "its drain " + execution.Name + " is running: `drainctl cancel " + instance.ID + "` stops that", err
		}
		over = append(over, claim.Execution)
	}
	if len(over) > 0 {
		err = r.undo(ctx, node, instance, over, "an operator has returned the node to service")
	}
	switch {
	case node.Marks.Lost:
		return false, "the record of our changes was garbled or removed: undo them by hand, as its Event MarksUnreadable says", err
	case node.Unschedulable && !node.Marks.Cordoned:
		return false, "our marks do not show that we cordoned it: run `kubectl uncordon " + node.Name + "` if it should be schedulable", err
	case len(over) == 0:
		return true, "it had no marks of ours", nil
	default:
		return err == nil, "our marks are undone", err
	}
}
