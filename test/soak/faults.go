package soak

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"sync"
	"time"
)

// fault is a kind of fault, named as in the summary.
type fault string

const (
	noFault fault = ""

	lambdaThrottled      fault = "Lambda: throttled"
	lambdaThrottledSpell fault = "Lambda: throttled in a spell"
	lambdaFailed         fault = "Lambda: 5xx"
	lambdaCrashed        fault = "Lambda: killed at its start"
	lambdaRepeated       fault = "Lambda: run twice in a row"
	lambdaOverlapped     fault = "Lambda: run twice at once"
	lambdaAnswerLost     fault = "Lambda: answer lost"

	awsThrottled      fault = "AWS: throttled"
	awsThrottledSpell fault = "AWS: throttled in a spell"
	awsFailed         fault = "AWS: 5xx"
	awsSlow           fault = "AWS: slow"
	awsAnswerLost     fault = "AWS: 5xx after a write"
	awsKilledBefore   fault = "AWS: function killed before a write"
	awsKilledAfter    fault = "AWS: function killed after a write"

	apiThrottled    fault = "Kubernetes: throttled"
	apiFailed       fault = "Kubernetes: 5xx"
	apiStalled      fault = "Kubernetes: stalled"
	apiStalledSpell fault = "Kubernetes: stalled in a spell"
	apiDownSpell    fault = "Kubernetes: cut off in a spell"
	apiCut          fault = "Kubernetes: request cut"
	apiWatchCut     fault = "Kubernetes: watch cut"
	apiAnswerLost   fault = "Kubernetes: answer to a write lost"
	apiKilledBefore fault = "Kubernetes: function killed before a write"
	apiKilledAfter  fault = "Kubernetes: function killed after a write"
	apiRivalWrite   fault = "Kubernetes: another writer gets in first"
	apiRestarted    fault = "Kubernetes: real API server restarted"
	apiFrozen       fault = "Kubernetes: real API server frozen"

	eventDropped   fault = "events: dropped"
	eventDoubled   fault = "events: doubled"
	eventDelayed   fault = "events: delayed"
	eventReordered fault = "events: overtook an earlier one"
)

const (
	// mostFaults, for each kind of a drain's requests, makes the faults passing ones. A limit for the
	// whole drain would be used up before its last steps.
	mostFaults = 3
	// sharedRate is the share of faults among the requests that name no drain.
	sharedRate = 0.015
	// killPause is the least time between two kills of a function. A kill takes all its processes that
	// are at work, for whichever drain, so more would leave a long step no chance to end.
	killPause = 15 * time.Second
)

// storm decides which requests meet a fault.
type storm struct {
	seed uint64
	rate float64
	// most limits the faults for each kind of request, unless it is zero.
	most int

	mu       sync.Mutex
	requests map[string]int
	drawn    map[string]int
}

func newStorm(seed uint64, rate float64, most int) *storm {
	return &storm{seed: seed, rate: rate, most: most, requests: map[string]int{}, drawn: map[string]int{}}
}

// stormOver returns a drain's storm, or the world's for no drain.
func (w *world) stormOver(r *run) *storm {
	if r == nil {
		return w.storm
	}
	return r.storm
}

// diceFor gives the next request of a kind its own dice, so that its fate does not depend on how
// many requests of other kinds came before.
func (s *storm) diceFor(request string) dice {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests[request]++
	hash := fnv.New64a()
	_, _ = fmt.Fprint(hash, request, s.requests[request])
	return dice{rand.New(rand.NewPCG(s.seed, hash.Sum64()))}
}

// draw returns one of the faults, or mostly noFault, for the next request of a kind, and dice for
// the fault's details. Writes are few and matter most, so they are hit three times as often.
func (s *storm) draw(request string, write bool, among ...fault) (fault, dice) {
	d, rate := s.diceFor(request), s.rate
	if write {
		rate *= 3
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.most > 0 && s.drawn[request] == s.most || !d.chance(rate) {
		return noFault, d
	}
	s.drawn[request]++
	return d.oneOf(among...), d
}

func (w *world) count(kind fault) {
	if kind != noFault {
		w.tally.add(faults, string(kind))
	}
}

// mayKill books a kill of a function. Dispatch is spared, because a kill would also hit its work for
// other drains.
func (w *world) mayKill(function string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.killedAt[function]) < killPause || function == w.Name+"-dispatch" {
		return false
	}
	w.killedAt[function] = time.Now()
	return true
}

// mayDie lets dispatch crash at most once for a drain. Lambda retries an event after one minute and then
// after two more, and only a short notice has a second way there.
func (w *world) mayDie(function string, r *run) bool {
	return function != w.Name+"-dispatch" || r != nil && !r.dispatchKilled.Swap(true)
}
