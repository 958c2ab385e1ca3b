package selftest

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sfn/types"

	"github.com/nodedrainer/node-drainer/cmd/drainctl/timeline"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// follower has one execution's history so far.
type follower struct {
	timeline.Timeline
	name   string
	events []types.HistoryEvent
	// refusal is the first missing grant that the drain has told of.
	refusal string
}

func (r *run) follow(name string) {
	r.listExecution(name)
	r.drain = &follower{name: name}
	r.drain.ARN, r.drain.Document = cloud.ExecutionARN(r.StateMachineARN, name), &drain.Document{}
}

// start starts one of the run's drains, with the input that `drainctl drain` gives.
func (r *run) start(ctx context.Context, number int) error {
	r.follow(r.own.executionName(number))
	// The drain's notifications and events repeat who has asked for it.
	const comment = trigger.ByPrefix + "drainctl selftest (a test, which needs no action)"
	input := object{"instanceId": r.InstanceID, "cluster": r.own.Cluster, "comment": comment}
	return r.AWS.Start(ctx, r.StateMachineARN, r.drain.name, input)
}

// catchUp reads the events that are new.
func (r *run) catchUp(ctx context.Context) error {
	f := r.drain
	seen := func(event types.HistoryEvent) bool { return event.Id <= f.LastID }
	events, err := r.AWS.History(ctx, f.ARN, 100, seen)
	for _, event := range slices.DeleteFunc(events, seen) {
		r.see(event)
	}
	return err
}

// see adds an event to the drain's history, and judges the assumptions that it can refute.
func (r *run) see(event types.HistoryEvent) {
	f := r.drain
	f.events = append(f.events, event)
	visit, _ := f.Add(event)
	for _, text := range append([]string{visit.Summary}, f.Document.Notes...) {
		r.judgeRefusal(text)
		if f.refusal == "" && refusedByIAM(text) {
			f.refusal = text
		}
	}
	if crash := crashIn(event); crash != "" {
		r.judge(functionsRun, false, "%s", crash)
	}
}

// refusedByIAM reports whether a drain's words tell of a missing grant.
func refusedByIAM(text string) bool {
	return strings.Contains(text, "AWS refused ") || strings.Contains(text, string(failure.IAMPermissionMissing))
}

func (r *run) judgeRefusal(text string) {
	if !refusedByIAM(text) {
		return
	}
	r.judge(grantsSuffice, false, "%s", text)
	if strings.Contains(text, "refused elasticloadbalancing:") && strings.Contains(text, " ec2:") {
		r.judge(balancerGrants, false, "%s", text)
	}
}

func crashIn(event types.HistoryEvent) string {
	if details := event.LambdaFunctionFailedEventDetails; details != nil {
		if name := aws.ToString(details.Error); strings.HasPrefix(name, "Runtime.") || strings.HasPrefix(name, "Sandbox.") {
			return name + ": " + failure.MessageIn(aws.ToString(details.Cause))
		}
	}
	return ""
}

// awaitDrain follows the drain until look misses nothing. It gives up at once if the drain ends or is paused, or another comes.
func (r *run) awaitDrain(ctx context.Context, look func(*drain.Document) (missing string, err error)) error {
	f := r.drain
	err := await(ctx, r.Timeout, func() (string, error) {
		if err := r.catchUp(ctx); err != nil {
			return "", err
		}
		if err := r.yieldToOthers(ctx); err != nil {
			return "", err
		}
		// Whoever has paused drains does not want a test going on.
		if p := f.Document.Pause.Last; p.Holds(r.now()) && p.Reason != r.own.pauseReason() {
			return "", pausedByAnother(p)
		}
		missing, err := look(f.Document)
		switch {
		case missing == "" || err != nil:
			return "", err
		case f.Ended:
			return "", f.ending()
		default:
			return missing + ": the drain says: " + cmp.Or(f.Document.Summary, "nothing yet"), nil
		}
	})
	return orFix(err, "read `drainctl show "+f.name+"`; if it only needs more time, raise --timeout")
}

// ending is the fault of a drain that has ended too soon.
func (f *follower) ending() error {
	if f.Error == "" && f.Cause == "" {
		return fault{"the drain ended early: " + f.Document.Summary, "read `drainctl show " + f.name + "`"}
	}
	// The cause's own advice ends in a redrive, which is not what follows here.
	what, fix, _ := strings.Cut(f.Cause, ". Fix: ")
	fix, _, _ = strings.Cut(fix, ", then redrive this execution")
	return fault{"the drain ended with " + cmp.Or(f.Error, "a stop") + ": " + what, fix}
}

// yieldToOthers ends the run if a real drain wants the node, since the canaries would be in its way.
func (r *run) yieldToOthers(ctx context.Context) error {
	if r.terminated {
		return nil // The state changes that follow may have drains of their own, and the gate is about to open.
	}
	node, err := r.readNode(ctx)
	if err != nil {
		return err
	}
	if other := r.own.claimOfAnother(node.Marks); other != "" {
		return fault{"the drain " + other + " has come for the node, so the self-test gives way", anotherNode}
	}
	return nil
}

// claimOfAnother names a drain that has marked the node and is not the run's, or returns "".
func (own record) claimOfAnother(record marks.Record) string {
	for _, claim := range record.Claims {
		if !own.started(claim.Execution) {
			return cmp.Or(cloud.ExecutionName(claim.Execution), "with no name")
		}
	}
	return ""
}

// firstAt returns the time of the first event of a type, and with a name the first of that state. It is zero if there is none.
func (f *follower) firstAt(kind types.HistoryEventType, state stage.Name) time.Time {
	for _, event := range f.events {
		var name *string
		if event.StateEnteredEventDetails != nil {
			name = event.StateEnteredEventDetails.Name
		} else if event.StateExitedEventDetails != nil {
			name = event.StateExitedEventDetails.Name
		}
		if event.Type == kind && aws.ToString(name) == string(state) {
			return aws.ToTime(event.Timestamp)
		}
	}
	return time.Time{}
}

func (f *follower) startedAt() time.Time {
	return f.firstAt(types.HistoryEventTypeExecutionStarted, "")
}

// tookItsTurn reports whether the drain is past every wait that comes before it disturbs anything.
func (f *follower) tookItsTurn() bool {
	return !f.firstAt(types.HistoryEventTypeTaskStateEntered, stage.Deregister).IsZero()
}

// waitsOnlyFor reports whether a budget blocks the drain, and nothing else is wrong with it. One that is in trouble is given
// the time to fail, so that its cause is named. It has that cause a step before its execution ends.
func (f *follower) waitsOnlyFor(budget string) bool {
	d := f.Document
	blocked := slices.ContainsFunc(d.Pods.Blockers, func(blocker string) bool { return strings.Contains(blocker, budget) })
	return blocked && d.Trouble == nil && d.Caught == nil && d.Failure == nil && !f.Ended
}

// noRefusal finds a missing grant that has not failed the drain, since it can do without, or has not yet given up.
func (f *follower) noRefusal() error {
	if f.refusal != "" {
		return fault{f.refusal, "check permissions boundaries and service control policies, and undo any edit of the role by hand"}
	}
	return nil
}

// usualGap is the median time from one function's answer to the start of the next, where no Wait lies between.
func (f *follower) usualGap() (gap time.Duration, measured bool) {
	var gaps []time.Duration
	var answeredAt time.Time
	for _, event := range f.events {
		switch at := aws.ToTime(event.Timestamp); {
		case event.Type == types.HistoryEventTypeLambdaFunctionSucceeded:
			answeredAt = at
		case event.Type == types.HistoryEventTypeWaitStateEntered:
			answeredAt = time.Time{}
		case event.Type == types.HistoryEventTypeLambdaFunctionStarted && !answeredAt.IsZero():
			gaps, answeredAt = append(gaps, at.Sub(answeredAt)), time.Time{}
		}
	}
	if len(gaps) == 0 {
		return 0, false
	}
	slices.Sort(gaps)
	return gaps[len(gaps)/2], true
}
