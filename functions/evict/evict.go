// Package evict asks pods to stop. It lists them, decides, evicts and reports; while pods are
// moving it watches for a few seconds, so that each goes the moment its budget allows.
package evict

import (
	"context"
	"errors"
	"time"

	"github.com/nodedrainer/node-drainer/internal/balancing"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/nodestep"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

// Serve answers invocations until the process ends.
func Serve() { nodestep.Serve(evict) }

// round is one step's work on the pods.
type round struct {
	*nodestep.Run
	view *kube.View
	// rules are those of the last plan, and deadline is the one that they all go by.
	rules    eviction.Rules
	deadline time.Time

	requests *batch
	line     line
	routes   routes
	// patched holds the version that was last written of each pod, by UID, and of each budget. The watch has yet to show the next.
	patched map[string]string
	refused refusedReplacements
	// noticedAt holds, by UID, when the other drains were told that a pod is about to go.
	noticedAt map[string]time.Time
	// cannotWithdraw and cannotDeregister are those of the rules, and withdrewAny says that the step has changed a pod's rotation.
	cannotWithdraw   map[string]string
	cannotDeregister map[balancing.ID]string
	withdrewAny      bool
	// listRefused says that the step has tried in vain to list pods in the Node's marks. An earlier refusal may have passed.
	listRefused bool
	// workloadsUnread says that a read of them has failed, and a deadline cannot wait for another.
	workloadsUnread bool
	// closing is the answer of ClusterIsClosing, once the step has asked.
	askedIfClosing, closing bool
	// input is the document as the step was given it, and as the next will be if this one dies.
	input drain.Document
	// sendsNoMore says that the execution may have been stopped, or that the document must be handed on first.
	sendsNoMore bool
}

func evict(ctx context.Context, run *nodestep.Run) (stage.Result, error) {
	d := run.Doc
	if !d.Pods.HasUnasked() {
		return stage.GoOn("no pod is left to evict"), nil
	}
	view, err := listPods(ctx, run)
	if err != nil {
		return stage.Result{}, err
	}
	// An involuntary drain has come straight from its cordon. Its Event and its balancers have waited for this round.
	hurried := d.Request.Involuntary() && !d.Pods.Checked()
	if hurried {
		defer run.Record(ctx, stage.GoOn(run.CordonSummary()).WithEvent("Cordoned"))
	}
	r := &round{
		Run: run, view: view, deadline: confirmedDeadline(ctx, run), requests: newBatch(ctx, run, view), patched: map[string]string{}, input: *d,
		routes: newRoutes(run), cannotWithdraw: map[string]string{}, cannotDeregister: map[balancing.ID]string{},
		noticedAt: map[string]time.Time{},
	}
	defer r.recordLosses(ctx)
	defer r.requests.finish()
	plan, err := r.evictAndWatch(ctx, hurried)
	if err != nil {
		d.Pods.Doubt()
		putBackInTrouble(ctx, run)
		return stage.Result{}, err
	}
	return r.report(ctx, plan), nil
}

// listPods first makes sure that there is still a reason to evict them.
func listPods(ctx context.Context, run *nodestep.Run) (*kube.View, error) {
	if err := run.YieldToPause(ctx); err != nil {
		return nil, err
	}
	if err := checkWindow(ctx, run); err != nil {
		return nil, err
	}
	if err := run.AttachAndRenew(ctx); err != nil {
		return nil, err
	}
	if err := run.EnsureExcluded(ctx); err != nil {
		return nil, err
	}
	if run.Rules().ByTaint {
		if err := run.Taint(ctx); err != nil {
			return nil, err
		}
	}
	// A later round must see the evictions of the one before, or it would send them again.
	freshness := kube.Cached
	if run.Doc.Pods.Begun() {
		freshness = kube.Latest
	}
	view, err := run.Kube.ViewPods(ctx, run.Doc.Node.Name, freshness)
	if err != nil {
		return nil, err
	}
	if err := run.GuardLocalData(ctx, view); err != nil {
		return nil, err
	}
	return view, view.AddBudgets(ctx)
}

// evictAndWatch returns the last plan, once every request has its answer and nothing more is about to move.
// A hurried round watches only for as long as a request must be tried again.
func (r *round) evictAndWatch(ctx context.Context, hurried bool) (eviction.Plan, error) {
	pods := &r.Doc.Pods
	for {
		if err := r.requests.collect(); err != nil {
			return nil, err
		}
		plan, err := r.decide(ctx)
		if err != nil {
			return nil, err
		}
		r.requests.countUnsure(plan)
		r.Doc.SeePods(plan, r.rules)
		r.sendsNoMore = r.sendsNoMore || r.couldForget(plan)
		outdated, err := r.act(ctx, plan)
		if err != nil {
			return nil, err
		}
		if outdated {
			continue
		}
		until := pods.WatchUntil(plan, r.rules, r.StartedAt)
		if r.requests.answered() {
			r.LookForOutages(ctx)
			if !pods.HasUnasked() || hurried && len(r.rules.Refusals) == 0 || r.sendsNoMore || !r.rules.Now.Before(until) {
				return plan, nil
			}
			r.requests.events.start()
		}
		if pods.HasUnasked() {
			r.view.Watch(ctx)
		}
		wakeAt := timing.Earliest(r.requests.wakeAt(until, plan, r.rules.Now), r.lineDueAt(), r.routes.dueAt(plan, r.rules.Now))
		if err := r.AwaitChange(ctx, r.view, wakeAt); err != nil {
			return nil, err
		}
	}
}

// act does what the plan calls for, and reports whether that has outdated the plan.
func (r *round) act(ctx context.Context, plan eviction.Plan) (outdated bool, err error) {
	if r.sendsNoMore {
		return false, nil
	}
	outdated, err = r.giveNotice(ctx, plan)
	if err == nil && !outdated {
		outdated, err = r.requests.send(plan, r.rules.Now)
	}
	if err == nil && !outdated {
		outdated, err = r.replaceFirst(ctx, plan)
	}
	if err == nil && !outdated {
		outdated, err = r.withdraw(ctx, plan)
	}
	if errors.Is(err, nodestep.ErrUnconfirmed) {
		r.sendsNoMore = true
		return outdated, nil
	}
	if err == nil && !outdated {
		r.standInLine(ctx, plan)
	}
	return outdated, err
}
