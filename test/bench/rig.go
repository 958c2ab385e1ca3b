package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/sandbox/stepfunctions"
)

const (
	namespace = "default"
	// patience ends a wait for something that should take a fraction of it.
	patience = 10 * time.Minute
)

// site is a control plane, with a witness of its pods.
type site struct {
	*cluster.Cluster
	pods *cluster.PodLog
}

// onSite runs measure on a new control plane. Killing one is quicker than emptying it.
func (b *bench) onSite(ctx context.Context, measure func(context.Context, site) error) (err error) {
	options := b.checkout.Kubernetes()
	// Rare heartbeats keep hundreds of idle kubelets from taking the cores.
	options.NodeGrace = 10 * time.Minute
	kube, err := cluster.Start(ctx, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, kube.Close()) }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pods, err := kube.WatchPods(ctx, namespace)
	if err != nil {
		return err
	}
	return measure(ctx, site{kube, pods})
}

// rig is a deployed stack in an account of its own.
type rig struct {
	*sandbox.Sandbox
	pods *cluster.PodLog

	mu sync.Mutex
	// first holds the first execution of each instance, without its history.
	first   map[string]stepfunctions.Execution
	running map[string]bool
}

func (b *bench) onRig(ctx context.Context, s site, options sandbox.Options, measure func(context.Context, *rig) error) (err error) {
	options.ClockOff = true
	// No clock runs while an instance starts or shuts down.
	options.Account.TransitionTime = 100 * time.Millisecond
	box, err := sandbox.New(ctx, b.checkout, s.Cluster, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, box.Close()) }()
	r := &rig{Sandbox: box, pods: s.pods, first: map[string]stepfunctions.Execution{}, running: map[string]bool{}}
	defer box.StepFunctions.Subscribe(r.follow)()
	if b.template != nil {
		if err := box.Deploy(ctx, b.template, nil); err != nil {
			return err
		}
	}
	return measure(ctx, r)
}

// onOwnSite is onRig with a control plane that nothing else uses.
func (b *bench) onOwnSite(ctx context.Context, options sandbox.Options, measure func(context.Context, *rig) error) error {
	return b.onSite(ctx, func(ctx context.Context, s site) error { return b.onRig(ctx, s, options, measure) })
}

// follow spares the waits from copying every execution's history at each look.
func (r *rig) follow(change stepfunctions.Change) {
	if change.Kind != stepfunctions.StatusChanged || sandbox.RepeatsNotice(change.Execution) {
		return
	}
	e := change.Execution
	digits, _, _ := strings.Cut(strings.TrimPrefix(e.Name, "i-"), "-")
	r.mu.Lock()
	defer r.mu.Unlock()
	if known, ok := r.first["i-"+digits]; !ok || known.ARN == e.ARN {
		r.first["i-"+digits] = e
	}
	if e.Status == stepfunctions.Running {
		r.running[e.ARN] = true
	} else {
		delete(r.running, e.ARN)
	}
}

func (r *rig) executionOf(node sandbox.Node) stepfunctions.Execution {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.first[node.InstanceID]
}

// awaitEnds returns each node's execution once all have ended, however they did.
func (r *rig) awaitEnds(ctx context.Context, nodes []sandbox.Node) ([]stepfunctions.Execution, error) {
	var ended []stepfunctions.Execution
	for _, node := range nodes {
		if err := until(ctx, "the drain of "+node.Name+" has ended", func() bool { return !r.executionOf(node).Stopped.IsZero() }); err != nil {
			return nil, err
		}
		ended = append(ended, r.executionOf(node))
	}
	return ended, nil
}

// awaitDrained returns when the last execution ended. The time of any other outcome means nothing.
func (r *rig) awaitDrained(ctx context.Context, nodes ...sandbox.Node) (time.Time, error) {
	ended, err := r.awaitEnds(ctx, nodes)
	if err != nil {
		return time.Time{}, err
	}
	for _, e := range ended {
		if !drained(e) {
			return time.Time{}, fmt.Errorf("%s did not drain its node: %s %s %s", e.Name, e.Status, e.Cause, e.Output)
		}
	}
	return slices.MaxFunc(ended, func(a, b stepfunctions.Execution) int { return a.Stopped.Compare(b.Stopped) }).Stopped, nil
}

func drained(e stepfunctions.Execution) bool {
	var d drain.Document
	return json.Unmarshal([]byte(e.Output), &d) == nil && d.Receipt != nil && d.Receipt.Outcome == drain.Drained
}

func (r *rig) scaleIn(nodes ...sandbox.Node) error {
	for _, node := range nodes {
		if err := r.Account.ScaleIn(node.InstanceID); err != nil {
			return err
		}
	}
	return nil
}

// interrupt sends spot notices that all have the same deadline, and returns it.
func (r *rig) interrupt(nodes []sandbox.Node) (deadline time.Time, err error) {
	notice := account.Interruption{Time: time.Now()}
	for _, node := range nodes {
		if deadline, err = r.Account.InterruptSpot(node.InstanceID, notice); err != nil {
			break
		}
	}
	return deadline, err
}

// awaitQuiet waits out what the last events set off, such as the state changes of a dying instance.
func (r *rig) awaitQuiet(ctx context.Context) error {
	calls, since := -1, time.Now()
	return until(ctx, "the stack is idle", func() bool {
		now, busy := len(r.Lambda.Records()), r.Lambda.Busy()
		r.mu.Lock()
		defer r.mu.Unlock()
		if now != calls || busy || len(r.running) > 0 {
			calls, since = now, time.Now()
		}
		return time.Since(since) > 500*time.Millisecond
	})
}

// chill ends every function's processes, as an update of the function does.
func (r *rig) chill() {
	for _, function := range r.Lambda.Functions() {
		r.Lambda.PutFunction(function)
	}
}

// until polls, so no figure may come from the moment at which it returns.
func until(ctx context.Context, what string, done func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for !done() {
		if err := sleep(ctx, 100*time.Millisecond); err != nil {
			return fmt.Errorf("wait until %s: %w", what, err)
		}
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// each works on up to limit items at a time.
func each[T any](ctx context.Context, limit int, items []T, work func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for _, item := range items {
		group.Go(func() error { return work(ctx, item) })
	}
	return group.Wait()
}
