package restore

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/marks"
)

const (
	// announcedFor covers a slow patch of the Node and the call after it.
	announcedFor = 15 * time.Second
	// landingTime is for a call that was sent just before its time ran out, and for clocks that differ.
	landingTime = 3 * time.Second
)

func (r restorer) restore(ctx context.Context, node *kube.Node, instance cloud.Instance) error {
	if node.Marks.Lost && len(node.Marks.Claims) == 0 {
		return r.reportLostMarks(ctx, node)
	}
	over, err := r.claimsOver(ctx, node, instance)
	if err != nil || len(over) == 0 {
		return err
	}
	if deadline, err := r.comingDeadline(ctx, node, instance); err != nil || deadline != "" {
		return err
	}
	if campaign, err := r.finishingCampaign(ctx, node); err != nil || campaign != "" && node.Unschedulable {
		return err
	}
	return r.undo(ctx, node, instance, over, "the instance has survived its event")
}

// finishingCampaign names the campaign that is about to take the instance down, or returns "". Its document may have
// rebooted the machine once already.
func (r restorer) finishingCampaign(ctx context.Context, node *kube.Node) (string, error) {
	claim := node.CampaignClaim()
	if claim.Turn != marks.Finishing || claim.Stack != r.Deployment.Name {
		return "", nil
	}
	campaign, err := executions.Campaign(ctx, r.AWS, r.Deployment, claim.Campaign)
	if err != nil || !campaign.Running() {
		return "", err
	}
	return claim.Campaign, nil
}

// undo ends the claims of the given executions and, if no other is left, returns the Node to service.
func (r restorer) undo(ctx context.Context, node *kube.Node, instance cloud.Instance, over []string, why string) (err error) {
	for _, execution := range over {
		node, err = r.putBack(ctx, node, instance, execution)
		if err != nil {
			return err
		}
	}
	if len(over) < len(node.Marks.Claims) {
		return r.client.Unmark(ctx, node, over)
	}
	// The marks go last, so that a sweep that dies half-way leaves the next one the same work.
	for _, change := range r.changesInAWS(node, instance) {
		node, err = r.announced(ctx, node, change)
		if err != nil {
			return err
		}
	}
	if err := r.client.Unmark(ctx, node, over); err != nil {
		return err
	}
	if node.Marks.Lost {
		return r.reportLostMarks(ctx, node)
	}
	message := why + ": our marks are undone"
	r.Log.Info(message, "cluster", r.cluster, "node", node.Name, "instance", instance.ID)
	return r.client.RecordOnNode(ctx, node.Name, node.UID, kube.Event{Reason: "Restored", Message: message})
}

// reportLostMarks stands in for what cannot be undone, because nothing says whether it is ours.
func (r restorer) reportLostMarks(ctx context.Context, node *kube.Node) error {
	const message = "the record of our changes in " + marks.AnnotationMarks + " was garbled or removed. To return the node to service, " +
		"uncordon it, remove that annotation and the labels " + marks.LabelDraining + " and " + corev1.LabelNodeExcludeBalancers +
		", and check its load balancers"
	err := r.client.RecordOnNode(ctx, node.Name, node.UID, kube.Event{Reason: "MarksUnreadable", Message: message, Warning: true, Once: true})
	if errors.Is(err, kube.ErrRecorded) {
		return nil
	}
	r.Log.Warn(message, "cluster", r.cluster, "node", node.Name, "instance", node.NamedInstance())
	return err
}

// changesInAWS returns the calls that undo what the drains did outside the cluster.
func (r restorer) changesInAWS(node *kube.Node, instance cloud.Instance) []func(context.Context) error {
	var calls []func(context.Context) error
	if instance.Tags[marks.TagDrained] != "" {
		calls = append(calls, func(ctx context.Context) error { return r.AWS.UntagDrained(ctx, instance.ID) })
	}
	if len(node.Marks.Staying) > 0 {
		calls = append(calls, r.podsOn(node, instance).Staying)
	}
	// If the label is someone else's, so is the wish to keep the node out of its balancers.
	if node.Excluded() && !node.Marks.Excluded {
		return calls
	}
	for id := range node.Marks.Targets {
		calls = append(calls, func(ctx context.Context) error { return r.rejoin(ctx, node, instance, id) })
	}
	return calls
}

// announced makes a call to AWS under the Node's protection. AWS has no precondition for it, so a
// patch of the Node goes first: it fails if a drain has begun since the Node was read, and a drain
// that begins after it waits until the call must have ended.
func (r restorer) announced(ctx context.Context, node *kube.Node, call func(context.Context) error) (*kube.Node, error) {
	until := r.Now().Add(announcedFor)
	node, err := r.client.AnnounceRestore(ctx, node, until)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, until.Add(-landingTime).Sub(r.Now()))
	defer cancel()
	return node, call(ctx)
}

// claimsOver returns the executions of this stack that have ended and whose reason has passed.
func (r restorer) claimsOver(ctx context.Context, node *kube.Node, instance cloud.Instance) ([]string, error) {
	var over []string
	for _, claim := range node.Marks.Claims {
		if !r.ours(claim.Execution) {
			continue
		}
		events := r.Deployment.Under(claim.Policy).Events
		survivor := marks.Survivor{LaunchedAt: instance.LaunchedAt, BootID: node.BootID, UncordonedByHand: !node.Unschedulable}
		if claim.Trigger.Traits().Scheduled {
			window, err := r.AWS.MaintenanceWindow(ctx, instance.ID)
			if err != nil {
				return nil, err
			}
			survivor.MaintenancePending = !window.IsZero() && window.Sub(r.Now()) <= events.MaintenanceLeadTime.Std()
		}
		credible := claim.Credible(r.Now())
		if credible && !claim.Over(survivor, events.RestoreAfter.Std(), r.Now()) {
			continue
		}
		execution, err := executions.Read(ctx, r.AWS, claim.Execution)
		if err != nil {
			return nil, err
		}
		// Times far ahead would keep the Node cordoned for ever, so the execution's own stand in for them.
		if !credible && !claim.Redated(execution.StoppedAt).Over(survivor, events.RestoreAfter.Std(), r.Now()) {
			continue
		}
		// A maintenance drain whose window was moved sleeps until the new one, and cordons again then.
		if execution.Status != cloud.Running || claim.Trigger.Traits().Scheduled {
			over = append(over, claim.Execution)
		}
	}
	return over, nil
}
