package drain

import (
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// Step is a state of the state machine that a document can ask for.
type Step string

// The steps, in the order of a drain with nothing to wait for.
const (
	ResolveNode    Step = "ResolveNode"
	Cordon         Step = "Cordon"
	Deregister     Step = "Deregister"
	EvictBatch     Step = "EvictBatch"
	CheckPods      Step = "CheckPods"
	CheckVolumes   Step = "CheckVolumes"
	CheckELB       Step = "CheckELB"
	DeleteNode     Step = "DeleteNode"
	Complete       Step = "Complete"
	NeedsAttention Step = "NeedsAttention"
	Done           Step = "Done"
)

const (
	// staleAfter is how late a step may start before what the document knows is read again.
	staleAfter = 3 * time.Minute
	// podCheckLife is how old the last look at the pods may be when the instance is released.
	podCheckLife = 2 * time.Second
	// silentNodeLook is how often EC2 is asked whether the machine behind a silent Node still runs.
	silentNodeLook = 10 * time.Second
	// maintenanceLook keeps a window that AWS has withdrawn from overriding a budget.
	maintenanceLook = 30 * time.Second
)

// Enter prepares the document for a step. It returns false if the step must not run, because the
// execution was redriven or has stood still, and has to look at the world again first.
func (d *Document) Enter(step Step, redrives int, now time.Time) bool {
	d.Steps++
	d.Notice = ""
	if d.StartedAt.IsZero() {
		d.StartedAt = now
	}
	expected := d.UpdatedAt.Add(time.Duration(d.WaitSeconds) * time.Second)
	switch {
	case redrives > d.Redrives:
		d.Redrive(redrives)
	case !d.UpdatedAt.IsZero() && now.Sub(expected) > staleAfter:
		d.startOver()
		d.Summary = "the execution stood still: looking at the world again"
	default:
		return true
	}
	return step == ResolveNode
}

// Redrive gives the drain a fresh timeout and sends it back to its first step.
func (d *Document) Redrive(count int) {
	d.startOver()
	d.Redrives, d.Failure, d.Caught, d.TimeoutAt = count, nil, nil, time.Time{}
	d.Turn = Turn{}
	d.Summary = "redriven: looking at the world again, with a fresh timeout"
}

// startOver forgets every conclusion, and keeps the counts for the receipt.
func (d *Document) startOver() {
	d.Resolved, d.ResolveAt, d.Outcome, d.Overdue, d.Trouble, d.Skipped = false, time.Time{}, "", false, nil, nil
	d.Reason, d.Node.CordonedAt = "", time.Time{}
	d.Pods = Pods{Phase: Phase{StartedAt: d.Pods.StartedAt}, Total: d.Pods.Total, Evicted: d.Pods.Evicted, Forced: d.Pods.Forced}
	d.Volumes, d.Balancers = Phase{}, Balancers{}
}

// SetNode records the Node that was found. Progress made on another Node object is void.
func (d *Document) SetNode(name, uid string) {
	if d.Node.UID != uid {
		d.startOver()
		d.Node = Node{Name: name, UID: uid}
	}
}

// LoseNode records that the Node was deleted while its instance runs. Its name may be another
// instance's by now, so its pods are left to the garbage collector.
func (d *Document) LoseNode(now time.Time) {
	if !d.Pods.Done() || !d.Volumes.Done() || d.Pods.Daemons > 0 && !d.Pods.LastTier.Done() {
		d.Skip("the Node was deleted in mid-drain, so its pods and volumes were left to Kubernetes")
	}
	d.Node.Gone, d.Node.Delete, d.Balancers.Labelled = true, false, true
	for _, at := range []*time.Time{
		&d.Node.CordonedAt, &d.Turn.DoneAt, &d.Pods.CheckedAt, &d.Pods.DoneAt, &d.Volumes.DoneAt,
		&d.Pods.LastTier.StartedAt, &d.Pods.LastTier.DoneAt,
	} {
		*at = timing.Earliest(*at, now)
	}
}

// LookAgain sends the drain back to ResolveNode, keeping its progress.
func (d *Document) LookAgain(why string) {
	d.Resolved, d.Summary = false, why+": looking at the instance again"
}

// NeedsLook returns why ResolveNode should run before the next step on a Node, or "".
func (d *Document) NeedsLook(nodeReady bool, now time.Time) string {
	age := now.Sub(d.Instance.ReadAt)
	switch {
	case d.Rationed(now) && age < homeStretch:
		return ""
	case !nodeReady && !d.Request.NoNotice() && age > silentNodeLook:
		return "node " + d.Node.Name + " is not Ready"
	case d.Request.Trigger == trigger.Maintenance && !d.Pods.Done() && age > maintenanceLook:
		return "AWS may have moved the maintenance"
	default:
		return ""
	}
}

// Postpone takes the drain back to its start, to begin at the given time.
func (d *Document) Postpone(until time.Time) {
	d.startOver()
	d.Turn, d.ResolveAt = Turn{}, until
}

// End sends the drain to Complete.
func (d *Document) End(outcome Outcome, reason string) {
	d.Outcome, d.Reason, d.Summary = outcome, display.Plain(reason, 2*maxTextLength), reason
}

// Queues reports whether the drain needs a slot before it evicts.
func (d *Document) Queues() bool {
	return !d.Request.Involuntary() && d.Request.Trigger != trigger.Final
}

// TakeTurn ends the queueing and starts the timeout. Maintenance has none: its window is its deadline.
func (d *Document) TakeTurn(settings config.Settings, now time.Time) {
	d.Turn.DoneAt = now
	if d.TimeoutAt.IsZero() && d.Request.Trigger != trigger.Maintenance {
		d.TimeoutAt = now.Add(settings.LoadBalancers.LeadTime.Std() + settings.Drain.Timeout.Std())
	}
}

// Route decides, after a step, which step is next and how long to wait for it.
func (d *Document) Route(now time.Time) {
	d.settle(now)
	step, dueAt := d.due()
	d.Next, d.WaitSeconds = step, d.secondsUntil(step, dueAt, now)
	d.Overdue = !d.TimeoutAt.IsZero() && !now.Before(d.TimeoutAt)
	d.UpdatedAt = now
	d.Summary = display.Plain(d.Summary, 2*maxTextLength)
}

// settle draws the conclusions that need no step.
func (d *Document) settle(now time.Time) {
	if d.Failure != nil || d.Outcome != "" || !d.Resolved || d.Pods.CheckedAt.IsZero() {
		return
	}
	if !d.Deadline.IsZero() && !now.Before(d.Deadline) && (!d.Pods.LastTier.Done() || !d.waitsDone()) {
		d.Skip("the deadline passed while " + d.Summary)
		d.Outcome = Incomplete
		return
	}
	if !d.Pods.Done() || !d.Pods.LastTier.StartedAt.IsZero() {
		return
	}
	if !d.waitsDone() && d.Pods.Daemons > 0 && !d.Pods.DaemonsBy.IsZero() && !now.Before(d.Pods.DaemonsBy) {
		d.Skip("the deadline cut the wait for volumes and balancers short, so that DaemonSet pods could stop")
		d.Volumes.DoneAt, d.Balancers.DoneAt = timing.Earliest(d.Volumes.DoneAt, now), now
		d.Balancers.DeregisteredAt = timing.Earliest(d.Balancers.DeregisteredAt, now)
	}
	if d.waitsDone() {
		d.Pods.LastTier.StartedAt, d.Pods.MovedAt, d.Pods.DueAt = now, now, now
		d.Pods.Unasked = d.Pods.Daemons
		// Pods may have arrived during the waits, so only a fresh look can stand as the last.
		if d.Pods.Daemons == 0 && now.Sub(d.Pods.CheckedAt) < podCheckLife {
			d.Pods.LastTier.DoneAt = now
		}
	}
}

func (d *Document) waitsDone() bool { return d.Volumes.Done() && d.Balancers.Done() }

// due returns the first step that has work left, and when that work is due.
func (d *Document) due() (Step, time.Time) {
	var atOnce time.Time
	podStep := CheckPods
	if d.Pods.Unasked > 0 || d.Pods.CheckedAt.IsZero() {
		podStep = EvictBatch
	}
	// A node that is kept in its balancers stays there while its pods stand still for hours.
	parked := d.Balancers.KeptFor != "" && !d.Balancers.Labelled && !d.Pods.Done() && d.Pods.CheckedAt.Sub(d.Pods.MovedAt) > time.Hour
	deregistering := d.Balancers.DeregisteredAt.IsZero() && !parked
	switch {
	case d.Failure != nil:
		return NeedsAttention, atOnce
	case d.Receipt != nil:
		return Done, atOnce
	case d.Outcome != "":
		return Complete, atOnce
	case !d.Resolved:
		return ResolveNode, d.ResolveAt
	case d.Node.CordonedAt.IsZero():
		return Cordon, atOnce
	case d.Queues() && !d.Turn.Done():
		return Deregister, d.Turn.DueAt
	case deregistering && (d.Pods.Done() || d.Balancers.DueAt.Before(d.Pods.DueAt)):
		// Balancers and pods take turns, so that the drain lasts as long as the slower, not as both.
		return Deregister, d.Balancers.DueAt
	case !d.Pods.Done():
		return podStep, d.Pods.DueAt
	case !d.Volumes.Done():
		return CheckVolumes, d.Volumes.DueAt
	case !d.Balancers.Done():
		return CheckELB, d.Balancers.DueAt
	case !d.Pods.LastTier.Done():
		return podStep, d.Pods.DueAt
	case d.Node.Delete:
		return DeleteNode, atOnce
	default:
		return Complete, atOnce
	}
}
