package main

import (
	"context"
	"fmt"
	"log"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"

	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
)

// scarceDescribes is a quarter of EC2's default allowance, which the account's other callers share.
var scarceDescribes = account.Rate{Burst: 25, PerSecond: 5}

func (b *bench) manyNotices(ctx context.Context) error {
	var options sandbox.Options
	options.Account.EC2Describes = account.Rate{Burst: b.sized(scarceDescribes.Burst), PerSecond: scarceDescribes.PerSecond}
	limit := fmt.Sprintf("EC2 allows a burst of %d describes and %.0f a second; its default is 100 and 20.", options.Account.EC2Describes.Burst, scarceDescribes.PerSecond)
	return b.notices(ctx, "EC2 throttled", limit, options, b.sized(100), b.sized(b.noticePods))
}

func (b *bench) cappedNotices(ctx context.Context) error {
	var options sandbox.Options
	options.Lambda.Concurrency = b.sized(10)
	limit := fmt.Sprintf("The account's Lambda concurrency is %d.", options.Lambda.Concurrency)
	return b.notices(ctx, "Lambda capped", limit, options, b.sized(b.burst), b.sized(30))
}

// tally counts what happened inside a notice.
type tally struct {
	deadline time.Time
	count    int
	last     time.Duration
}

func (t *tally) add(at time.Time) {
	if !at.IsZero() && at.Before(t.deadline) {
		t.count, t.last = t.count+1, max(t.last, account.Notice-t.deadline.Sub(at))
	}
}

func (t *tally) String() string {
	return fmt.Sprintf("%d, the last after %s", t.count, seconds(t.last))
}

func (t *tally) target(what string, all int) target {
	return target{what, t.String(), fmt.Sprintf("all %d, within 120 s", all), t.count >= all}
}

func (b *bench) notices(ctx context.Context, title, limit string, options sandbox.Options, count, pods int) error {
	return b.onOwnSite(ctx, options, func(ctx context.Context, r *rig) error {
		model := lane{pods: pods}
		model.spec.Instance.Spot = true
		lanes := lanesLike(model, count)
		if err := r.open(ctx, lanes...); err != nil {
			return err
		}
		if err := r.addSpares(ctx, lanes...); err != nil {
			return err
		}
		cordons, err := r.watchCordons(ctx)
		if err != nil {
			return err
		}
		nodes := nodesOf(lanes)
		log.Printf("%s: sending %d notices", title, count)
		deadline, err := r.interrupt(nodes)
		if err != nil {
			return err
		}
		// What has not happened by the deadline is a miss, and not an error.
		inNotice, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		if _, err := r.awaitEnds(inNotice, nodes); err != nil && time.Now().Before(deadline) {
			return err
		}

		cordoned, stopped, ended := &tally{deadline: deadline}, &tally{deadline: deadline}, &tally{deadline: deadline}
		noticed := map[string]bool{}
		for _, node := range nodes {
			noticed[node.Name] = true
			if at, ok := cordons.Load(node.Name); ok {
				cordoned.add(at.(time.Time))
			}
			if e := r.executionOf(node); drained(e) {
				ended.add(e.Stopped)
			}
		}
		onNodes := 0
		for _, pod := range r.pods.Lives() {
			if noticed[pod.Node] {
				onNodes++
				stopped.add(pod.Stopped)
			}
		}
		describes, tasks := r.throttles()
		b.heading(fmt.Sprintf("Scale: %d spot notices at once, %s", count, title))
		b.text("%s on each node, and cold functions. %s", display.Count(pods, "pod"), limit)
		b.targets(title, cordoned.target("Nodes cordoned", count), stopped.target("Pods asked to stop", onNodes))
		b.text("Executions that ended as drained inside the notice: %s. Throttled: %d EC2 calls and %d Task attempts.", ended, describes, tasks)
		return nil
	})
}

// watchCordons records, by name, when each Node was first seen unschedulable.
func (r *rig) watchCordons(ctx context.Context) (*sync.Map, error) {
	var cordons sync.Map
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(r.Cluster.Client.CoreV1().RESTClient(), "nodes", "", fields.OneTermEqualSelector("spec.unschedulable", "true")),
		ObjectType:    &corev1.Node{},
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: func(node any) { cordons.LoadOrStore(node.(*corev1.Node).Name, time.Now()) }},
	})
	go informer.RunWithContext(ctx)
	if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
		return nil, ctx.Err()
	}
	return &cordons, nil
}

// throttles shows that a limit did bite.
func (r *rig) throttles() (describes, tasks int) {
	for _, call := range r.Account.Calls() {
		if call.ErrorCode == "RequestLimitExceeded" {
			describes++
		}
	}
	for _, e := range r.StepFunctions.Executions() {
		for _, event := range e.History {
			if event.Error == "Lambda.TooManyRequestsException" {
				tasks++
			}
		}
	}
	return describes, tasks
}
