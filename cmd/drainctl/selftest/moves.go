package selftest

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/nodedrainer/node-drainer/cmd/drainctl/evidence"
	"github.com/nodedrainer/node-drainer/internal/drain"
)

func (r *run) checkEviction(ctx context.Context) error {
	err := r.awaitDrain(ctx, func(d *drain.Document) (string, error) {
		_, err := r.canaries.pod(podName(web, 0))
		return unless(d.Pods.Evicted > 0 && !r.canaries.runningOn(web, r.Node.Name), "the canary "+web+" has not been evicted"), err
	})
	if err == nil {
		r.pass("the canary %s was evicted through its budget", web)
	}
	return err
}

// whyNot says why the stack is not meant to do what a setting stands for in the canaries' namespace, or returns "".
func (r *run) whyNot(setting string, on bool) (why, advice string) {
	if !on {
		return setting + " is off for this node", ""
	}
	if warning, lacking := r.lacks(setting); lacking {
		return "the cluster " + warning.Finding, warning.Advice
	}
	return "", ""
}

func (r *run) whyNotReplacedFirst() (why, advice string) {
	return r.whyNot("drain.replaceFirst", r.settings.Drain.ReplaceFirst)
}

func (r *run) checkReplaceFirst(context.Context) error {
	if why, advice := r.whyNotReplacedFirst(); why != "" {
		r.tell(evidence.Skipped, "", why, advice)
		return nil
	}
	old, err := r.canaries.pod(podName(web, 0))
	if err != nil {
		return err
	}
	if old.detachedAt.IsZero() || old.relievedBy == "" {
		return r.unlikeThePromise("the canary was told to stop before a replacement was Ready on another node")
	}
	replacement, err := r.canaries.pod(old.relievedBy)
	r.measure("from the canary's detachment until its replacement was Ready", replacement.readyAt.Sub(old.detachedAt))
	r.pass("its replacement was Ready on %s before it was told to stop", replacement.node)
	return err
}

func (r *run) checkRotation(ctx context.Context) error {
	if why, advice := r.whyNot("drain.outOfRotation", r.settings.Drain.OutOfRotation); why != "" {
		r.tell(evidence.Skipped, "", why, advice)
		return nil
	}
	var old life
	// The watch of the endpoints may be behind that of the pods.
	err := await(ctx, errorPatience, func() (missing string, err error) {
		old, err = r.canaries.pod(podName(web, 0))
		if err == nil && !old.withdrawn {
			err = r.unlikeThePromise("the canary was still Ready when it was told to stop")
		}
		return unless(!old.leftRotationAt.IsZero(), "its Service has not shown the canary unready before it was terminating"), err
	})
	if err != nil {
		return err
	}
	r.measure("for which the canary was out of rotation before its eviction", old.stoppedAt.Sub(old.leftRotationAt))
	r.pass("it had left its Service's ready endpoints before it was told to stop")
	return nil
}

// unlikeThePromise adds what the drain itself has to say on a canary that went the wrong way.
func (r *run) unlikeThePromise(what string) error {
	d := r.drain.Document
	said := slices.Concat(d.Notes, d.Rotation.InRotation, d.Serving.Outages)
	if len(said) > 0 {
		what += ": " + strings.Join(said, "; ")
	}
	return fault{what, "look for an admission policy that refuses the drain's patches: `drainctl logs " + r.drain.name + "`"}
}

// awaitGate waits until the gate's budget is all that keeps the drain from going on.
func (r *run) awaitGate(ctx context.Context, also func(*drain.Document) bool) error {
	err := r.awaitDrain(ctx, func(d *drain.Document) (string, error) {
		if !r.canaries.runningOn(gate, r.Node.Name) {
			return "", fault{"the canary " + gate + " was stopped although its budget had no room", "find out what else removes pods from the node"}
		}
		return unless(r.drain.waitsOnlyFor(r.gateBudget()) && also(d), "the drain is not blocked by "+r.gateBudget()), nil
	})
	if err != nil {
		return err
	}
	return r.drain.noRefusal()
}

func (r *run) gateBudget() string { return fmt.Sprintf("budget %s/%s", r.own.namespace(), gate) }

func (r *run) checkBlocked(ctx context.Context) error {
	if err := r.awaitGate(ctx, func(*drain.Document) bool { return true }); err != nil {
		return err
	}
	r.measure("from the start of the first drain until it said what blocks it", r.drain.Document.UpdatedAt.Sub(r.drain.startedAt()))
	r.pass("the drain waits, and names the %s", r.gateBudget())
	return nil
}
