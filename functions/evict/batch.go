package main

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/nodestep"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

const (
	mostInFlight = 50
	// answerWithin is how long into the step an answer may come: the step has yet to report.
	answerWithin = timing.StepLimit - 2*time.Second
	// urgentAnswerWithin keeps a slow webhook from using up a pod's grace.
	urgentAnswerWithin = 3 * time.Second
	eventWriters       = 4
)

// batch sends evictions side by side, so that one that is slow or refused holds up no other.
type batch struct {
	ctx  context.Context
	run  *nodestep.Run
	view *kube.View

	inFlight int
	// justSent counts the requests of the last send, which its plan still had as unasked.
	justSent int
	sentAny  bool
	results  chan result
	// busy holds the budgets with a request in flight. Two at once collide on the budget's status,
	// and the API server then sleeps half a second before it tries the loser again.
	busy    map[string]bool
	retryAt map[string]time.Time // of refused pods, by UID

	// Events wait in unrecorded while requests are in flight, so that they never slow an eviction.
	unrecorded []asked
	recording  sync.WaitGroup
}

type asked struct {
	decision eviction.Decision
	forced   bool
}

type result struct {
	decision eviction.Decision
	answer   kube.Answer
	err      error
}

func newBatch(ctx context.Context, run *nodestep.Run, view *kube.View) *batch {
	return &batch{
		ctx: ctx, run: run, view: view, results: make(chan result, mostInFlight),
		busy: map[string]bool{}, retryAt: map[string]time.Time{},
	}
}

// send asks for the pods that may go now. Late in the step it starts nothing new.
func (b *batch) send(plan eviction.Plan, rules eviction.Rules) error {
	b.justSent = 0
	if b.sentAny && !rules.Now.Before(b.run.StartedAt.Add(drain.WatchFor)) {
		return nil
	}
	for _, decision := range plan.With(eviction.Evict, eviction.Delete) {
		if b.inFlight == mostInFlight || b.busy[decision.Budget] {
			continue
		}
		if err := b.run.Confirm(b.ctx); err != nil {
			return err
		}
		b.inFlight, b.justSent, b.sentAny = b.inFlight+1, b.justSent+1, true
		b.busy[decision.Budget] = decision.Budget != ""
		b.view.Asking(decision, rules.Now)
		go func() {
			b.results <- b.ask(decision)
			b.view.Wake()
		}()
	}
	return nil
}

func (b *batch) ask(decision eviction.Decision) result {
	answerBy := b.run.StartedAt.Add(answerWithin)
	request := b.run.Kube.Delete
	if decision.Verdict == eviction.Evict {
		request = b.run.Kube.Evict
		// An eviction that is still unanswered when the pod must go gives way to a deletion.
		soonest := b.run.Now().Add(urgentAnswerWithin)
		if decision.Urgent || !decision.ReviewAt.IsZero() && decision.ReviewAt.Before(soonest) {
			answerBy = timing.Earliest(answerBy, soonest)
		} else {
			answerBy = timing.Earliest(answerBy, decision.ReviewAt)
		}
	}
	ctx, cancel := context.WithTimeout(b.ctx, answerBy.Sub(b.run.Now()))
	defer cancel()
	answer, err := request(ctx, decision.Pod, decision.GraceSeconds)
	return result{decision, answer, err}
}

// collect takes in the answers that have come, and forgets refusals whose pause is over.
func (b *batch) collect(rules *eviction.Rules) error {
	for uid, at := range b.retryAt {
		if !rules.Now.Before(at) && rules.Now.Before(b.run.StartedAt.Add(drain.WatchFor)) {
			delete(b.retryAt, uid)
			delete(rules.RefusedDeletions, uid)
			delete(rules.Refusals, uid)
		}
	}
	for len(b.results) > 0 {
		if err := b.take(<-b.results, rules); err != nil {
			return err
		}
	}
	return nil
}

func (b *batch) take(r result, rules *eviction.Rules) error {
	pod, deleted := r.decision.Pod, r.decision.Verdict == eviction.Delete
	b.inFlight--
	delete(b.busy, r.decision.Budget)
	b.view.Answered(r.decision, r.answer)
	switch {
	case r.answer.Accepted:
		// A pod of a terminated machine was dead already: nothing was forced on it.
		forced := deleted && !rules.MachineOff
		b.run.Doc.Asked(pod, forced, *rules)
		rules.Comebacks = b.run.Doc.Pods.Comebacks
		b.unrecorded = append(b.unrecorded, asked{r.decision, forced})
	case r.err == nil && !r.answer.Gone:
		rules.Refusals[pod.UID], b.retryAt[pod.UID] = r.answer.Refusal, b.run.Now().Add(r.answer.RetryAfter)
		if deleted {
			rules.RefusedDeletions[pod.UID] = r.answer.Refusal
		}
	}
	return r.err
}

// wakeAt returns when to decide again if nothing changes before.
func (b *batch) wakeAt(watchUntil time.Time, plan eviction.Plan, now time.Time) time.Time {
	at := timing.Earliest(b.run.StartedAt.Add(timing.StepLimit), plan.ReviewAt(now))
	if watchUntil.After(now) {
		at = timing.Earliest(at, watchUntil)
	}
	for _, retryAt := range b.retryAt {
		if retryAt.After(now) {
			at = timing.Earliest(at, retryAt)
		}
	}
	return at
}

// finish waits for what is under way, since Lambda freezes a function once it has answered.
func (b *batch) finish(rules *eviction.Rules) {
	for b.inFlight > 0 {
		_ = b.take(<-b.results, rules) // the step is already ending on an earlier error
	}
	b.record()
	b.recording.Wait()
}

// record starts to write the Events that have waited.
func (b *batch) record() {
	pods := b.unrecorded
	if len(pods) == 0 {
		return
	}
	b.unrecorded = nil
	b.recording.Go(func() {
		var writers errgroup.Group
		writers.SetLimit(eventWriters)
		for _, pod := range pods {
			writers.Go(func() error { b.recordOnPod(pod.decision, pod.forced); return nil })
		}
		_ = writers.Wait() // Each logs its own error.
	})
}

func (b *batch) recordOnPod(decision eviction.Decision, forced bool) {
	d := b.run.Doc
	event := kube.Event{Reason: "DrainEvicted", Message: "Evicted from " + d.Node.Name + " for " + string(d.Request.Trigger)}
	if forced {
		event = kube.Event{Reason: "DrainForced", Warning: true, Message: "Deleted from " + d.Node.Name + " for " + string(d.Request.Trigger) + " although it " + decision.Reason}
	}
	if err := b.run.Kube.RecordOnPod(b.ctx, decision.Pod, event); err != nil {
		b.run.Logger().Warn("cannot record an Event", "pod", decision.Pod.String(), "error", err)
	}
}
