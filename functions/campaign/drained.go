package campaign

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/landing"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

const (
	// readLag is how long AWS may not know of something that it has just been asked to start.
	readLag = time.Minute
	// mostDrains ends the contest with something that keeps returning a node to service.
	mostDrains = 3
)

func (m *member) followDrain(ctx context.Context) (string, error) {
	found, err := executions.Read(ctx, m.AWS, cloud.ExecutionARN(m.Deployment.StateMachineARN, m.Drain))
	if err != nil || found.Running() || found.Status == "" && m.Now().Sub(m.Since) < readLag {
		m.Stale = m.Stale && err != nil
		return "its drain", err
	}
	// Whatever ended the drain has had its effect on these only by now.
	m.instance, err = m.AWS.Instance(ctx, m.InstanceID)
	if err == nil {
		err = m.readNode(ctx)
	}
	if err != nil {
		return "", err
	}
	receipt, stale, departure := found.Receipt(), m.Stale, m.departure()
	m.count(found)
	m.Enter(campaign.Drained, m.Now())
	m.DrainedAt = found.StoppedAt
	show := "remove the cause that `drainctl show " + found.Name + "` gives"
	switch {
	case stale || departure != "" || m.node == nil:
		m.Stale = true
		return "", nil
	case found.Failed():
		m.Stale = true
		return m.fail(failure.DrainFailed, fmt.Sprintf("the drain of node %s is %s: %.600s", m.Node, found.Status, causeOf(found)), show)
	case receipt.Outcome != drain.Drained:
		m.Stale = true
		what := fmt.Sprintf("the drain of node %s ended as %s", m.Node, receipt.Outcome)
		return m.fail(failure.DrainFailed, what+": "+cmp.Or(append(receipt.Skipped, "the node may have pods")...), show)
	case len(receipt.NotLanded) > 0:
		return m.fail(failure.WorkloadsNotLanded, "node "+m.Node+" is drained, but what ran there does not run again: "+receipt.NotLanded[0],
			"make it run, if need be with `drainctl restore "+m.InstanceID+"`")
	default:
		return "", nil
	}
}

// causeOf leaves out the drain's own advice, which is to redrive that.
func causeOf(found executions.Drain) string {
	if slices.Contains(failure.Names, found.FailedWith) {
		return failure.Caught(string(found.FailedWith), found.Cause).What
	}
	return cmp.Or(found.Cause, "no cause was given")
}

// count takes in a drain that has ended.
func (r *run) count(found executions.Drain) {
	var output struct{ Landing landing.Progress }
	_ = json.Unmarshal([]byte(found.Output), &output) // One that has failed has no output.
	r.Doc.Tally.Add(found.Receipt())
	r.noteRoom(r.Doc.Watch.AddUnseen(output.Landing.Moves))
}

// order decides what is next for a drained node. An order rests on this look alone, since anything may have happened
// to the node while a gate held it, a document ran or the campaign stood still.
func (m *member) order(ctx context.Context) (string, error) {
	request, departure, now := m.Doc.Request, m.departure(), m.Now()
	switch {
	case m.Order == campaign.Terminating && (departure != "" || m.node == nil):
		m.Enter(campaign.Terminating, now)
		return "", nil
	case departure != "":
		return m.leave(ctx, departure)
	case m.node == nil:
		return m.leave(ctx, "has no Node any more")
	case m.Order == campaign.Rebooting && m.node.BootID != m.BootID:
		m.Enter(campaign.Rebooting, now)
		return "", nil
	case m.node.Annotation(marks.AnnotationSkip) == "true":
		return m.leave(ctx, "has the annotation "+marks.AnnotationSkip+", and stays as its drain has left it")
	case m.Stale || !m.isCordonedByItsDrain():
		return m.drainAgain()
	case request.Then == campaign.Stay:
		return m.leave(ctx, "")
	case m.Order == "" && m.Doc.Batch.HasCostANode():
		m.Failed = true
		return "", nil
	}
	m.Order, m.Twice = "", m.Twice || m.Order == campaign.Rebooting
	if why, err := m.heldBack(ctx); err != nil || why != "" {
		return why, err
	}
	// It may have been uncordoned for a while between two looks.
	switch arrived, err := m.kube.HasPodSince(ctx, m.Node, m.DrainedAt); {
	case err != nil:
		return "", err
	case arrived:
		return m.drainAgain()
	}
	if err := m.claimNode(ctx, m.node, marks.Finishing, marks.CampaignClaim{}); err != nil {
		return "", err
	}
	m.UID, m.BootID, m.OrderedAt = m.node.UID, m.node.BootID, m.StartedAt
	switch {
	case request.Then == campaign.Terminate:
		m.Order = campaign.Terminating
	case request.Run != "" && !m.Ran:
		m.Order = campaign.Running
	default:
		m.Order = campaign.Rebooting
	}
	return "", nil
}

// isCordonedByItsDrain is false too if that was undone, and another drain has yet to finish.
func (m *member) isCordonedByItsDrain() bool {
	return m.node.Unschedulable && slices.ContainsFunc(m.node.Marks.Claims, func(c marks.Claim) bool {
		return executions.DrainName(c.Execution) == executions.DrainName(m.Drain)
	})
}

func (m *member) drainAgain() (string, error) {
	if m.Drains >= mostDrains {
		return m.fail(failure.DrainFailed, fmt.Sprintf("node %s was back in service after each of %d drains", m.Node, m.Drains),
			"find what uncordons it")
	}
	m.Enter("", m.Now())
	return "", nil
}

// heldBack says what a drained node waits for, or returns "". Like its drain it may finish after its window. An alarm
// holds back only what cannot be undone, since it may be firing for want of this very node.
func (m *member) heldBack(ctx context.Context) (string, error) {
	why, err := m.once("halt", func() (string, error) {
		halt, err := m.pauseHalt(ctx)
		if err == nil && !halt.Holds() && m.Doc.Request.Then == campaign.Terminate {
			halt, err = m.alarmHalt(ctx)
		}
		if !halt.Holds() {
			return "", err
		}
		return "the go-ahead, being " + halt.Why, err
	})
	if err != nil || why != "" {
		return why, err
	}
	rested := m.Now().Sub(m.Since)
	if m.Ran && m.Doc.Request.DocumentMayReboot() && (rested < nodeLag || !m.node.Ready && rested < m.Deployment.Launch.Timeout.Std()) {
		return "its Node to show whether the document has rebooted it", m.keepFromHealthChecks(ctx)
	}
	if m.Doc.Request.Decrement {
		// Such a campaign keeps its groups until its end, so two could wait for each other.
		if err := m.refuseIfHeld(ctx, m.group); err != nil {
			return "", err
		}
	}
	holder, err := m.holdGroup(ctx)
	if holder != "" {
		return "campaign " + holder + " to let go of its group", err
	}
	return "", err
}

// deleteNodes is the stage DeleteNodes.
func (r *run) deleteNodes(ctx context.Context) (stage.Result, error) {
	b := &r.Doc.Batch
	if !b.OrdersStand(r.Now()) {
		return stage.GoOn("the last look is too old to delete a Node on").WithoutTrying(), nil
	}
	if err := r.signIn(ctx); err != nil {
		return stage.Result{}, err
	}
	for i := range b.Members {
		if m := &b.Members[i]; b.Due(*m) && r.HasTime() {
			if err := r.kube.DeleteNode(ctx, m.Node, m.UID); err != nil {
				return stage.Result{}, err
			}
			m.Enter(campaign.Terminating, r.Now())
		}
	}
	return stage.GoOn("deleted the drained Nodes, whose instances Karpenter now terminates"), nil
}
