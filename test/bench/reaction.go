package main

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/test/sandbox"
)

// The latency that is assumed for AWS, unless the flags give another.
const (
	assumedTransition = 100 * time.Millisecond
	assumedColdStart  = 500 * time.Millisecond
)

// reaction measures the time from a spot notice to the first eviction, with every function cold.
func (b *bench) reaction(ctx context.Context) error {
	var options sandbox.Options
	transition, coldStart := cmp.Or(b.transitionDelay, assumedTransition), cmp.Or(b.coldStartDelay, assumedColdStart)
	options.StepFunctions.TransitionDelay, options.Lambda.ColdStartDelay = transition, coldStart
	var times []time.Duration
	err := b.onOwnSite(ctx, options, func(ctx context.Context, r *rig) error {
		lanes := []*lane{{pods: b.sized(30), spec: sandbox.NodeSpec{TargetGroups: []string{"web"}}}}
		lanes[0].spec.Instance.Spot = true
		if err := r.open(ctx, lanes...); err != nil {
			return err
		}
		for range b.runs {
			took, err := r.firstEviction(ctx, lanes)
			if err != nil {
				return err
			}
			times = append(times, took)
		}
		return nil
	})
	if err != nil {
		return err
	}
	b.heading("From a spot notice to the first eviction")
	b.text("**Assumed, not measured on AWS:** %s per transition and %s per cold start, with every function cold at the notice. "+
		"The time is that of the API server's audit log.", transition, coldStart)
	b.targets("spot notice",
		within("Median of "+display.Count(b.runs, "run"), median(times), 3*time.Second), within("Slowest", slices.Max(times), 3*time.Second))
	return nil
}

func (r *rig) firstEviction(ctx context.Context, lanes []*lane) (time.Duration, error) {
	if err := errors.Join(r.addSpares(ctx, lanes...), r.awaitQuiet(ctx)); err != nil {
		return 0, err
	}
	r.chill()
	noticeAt := time.Now()
	if _, err := r.stackContender().drain(ctx, lanes); err != nil {
		return 0, err
	}
	entries, err := r.Audit()
	if err != nil {
		return 0, err
	}
	var first time.Time
	for _, e := range entries {
		if e.Subresource == "eviction" && e.Code < http.StatusMultipleChoices && e.Time.After(noticeAt) {
			first = timing.Earliest(first, e.Time)
		}
	}
	if first.IsZero() {
		return 0, errors.New("the audit log has no eviction")
	}
	return first.Sub(noticeAt), r.retire(ctx, lanes)
}
