package selftest

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/nodedrainer/node-drainer/cmd/drainctl/evidence"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/marks"
)

// checkDrain opens the gate, which is what lets the node's own pods move.
func (r *run) checkDrain(ctx context.Context) error {
	if !r.Terminate {
		if err := r.isAtRest(ctx); err != nil {
			return err
		}
		if err := r.start(ctx, lastDrain); err != nil {
			return err
		}
	}
	f := r.drain
	err := r.awaitDrain(ctx, func(*drain.Document) (string, error) {
		return unless(f.tookItsTurn(), "the drain has not had its turn"), nil
	})
	if err != nil {
		return err
	}
	if err := r.openGate(ctx); err != nil {
		return err
	}
	err = r.awaitDrain(ctx, func(d *drain.Document) (string, error) {
		return unless(f.Ended && d.Receipt != nil && f.Error == "", "the drain has not finished"), nil
	})
	if err != nil {
		return err
	}
	return r.readReceipt(f.Document.Receipt)
}

func (r *run) readReceipt(receipt *drain.Receipt) error {
	f := r.drain
	r.measure("for the whole of the last drain", aws.ToTime(f.events[len(f.events)-1].Timestamp).Sub(f.startedAt()))
	if gap, measured := f.usualGap(); measured {
		r.measure("between one step and the next, at the median", gap)
	}
	if err := f.noRefusal(); err != nil {
		return err
	}
	if receipt.Outcome != drain.Drained || receipt.CountNotLanded() > 0 {
		return fault{f.Document.Summary, "read `drainctl show " + f.name + "`"}
	}
	r.judge(functionsRun, true, "no function crashed or timed out in either drain")
	r.judge(grantsSuffice, true, "no step of either drain was refused")
	r.pass("the outcome is %s: %s evicted, %d forced", receipt.Outcome, display.Count(receipt.Evicted, "pod"), receipt.Forced)
	for _, line := range receipt.Damage() {
		r.tell(evidence.Warned, line[0], line[1], "")
	}
	return nil
}

func (r *run) checkRestore(ctx context.Context) error {
	askedAt := time.Now()
	balancers, err := r.restoreAndLook(ctx)
	if err != nil {
		return err
	}
	r.measure("for the restore", time.Since(askedAt))
	if len(balancers) == 0 {
		r.report.Judge(balancerGrants, evidence.NotReached, "the drain took the node out of no load balancer")
		r.pass("the node is schedulable, and has none of the drain's marks")
		return nil
	}
	r.judge(balancerGrants, true, "the node left and joined %s", strings.Join(balancers, ", "))
	r.pass("the node is schedulable, has none of the drain's marks, and was returned to %s", display.Count(len(balancers), "load balancer"))
	return nil
}

// restoreAndLook does not take the restore function's word. It returns the balancers that the marks had listed.
func (r *run) restoreAndLook(ctx context.Context) (balancers []string, err error) {
	before, err := r.readNode(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.yieldToOthers(ctx); err != nil {
		return nil, err
	}
	if err := r.restore(ctx); err != nil {
		return nil, err
	}
	after, err := r.readNode(ctx)
	if err != nil {
		return nil, err
	}
	if after.Unschedulable || len(after.Marks.Claims) > 0 || after.Excluded() != r.Node.Excluded() {
		return nil, fault{"the restore function has answered, but the node is still cordoned, marked or kept out of its load balancers",
			"read `kubectl describe node " + after.Name + "`"}
	}
	for _, id := range slices.Sorted(maps.Keys(before.Marks.Targets)) {
		balancers = append(balancers, id.Key())
	}
	return balancers, nil
}

// restore undoes the marks of every drain that has ended, so call it only if all of them are the run's.
func (r *run) restore(ctx context.Context) error {
	const notBack = "the node is not back in service: "
	err := await(ctx, errorPatience, func() (string, error) {
		var answer marks.Restored
		err := r.AWS.Invoke(ctx, r.function("restore"), marks.RestoreOrder{InstanceID: r.own.InstanceID}, &answer)
		// Step Functions may show an execution as running for a moment after its end.
		if err != nil || answer.InService || strings.Contains(answer.Finding, r.own.executionPrefix()) {
			return unless(answer.InService, notBack+answer.Finding), r.thrown(err)
		}
		return "", fault{what: notBack + answer.Finding}
	})
	return orFix(err, "run `drainctl cancel "+r.own.InstanceID+"`")
}

// thrown turns the error of one of the stack's functions into a fault. Any other stays as it is.
func (r *run) thrown(err error) error {
	failed, is := errors.AsType[cloud.FunctionError](err)
	if !is {
		return err
	}
	message := failure.MessageIn(string(failed.Payload))
	r.judgeRefusal(message)
	return fault{what: failed.Function + " failed: " + message}
}
