package soak

import (
	"fmt"
	"hash/fnv"
	"maps"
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

// mostFaults, for each kind of request, makes the faults passing ones. A limit for the whole drain
// would be used up before its last steps.
const mostFaults = 3

// storm decides which requests of one drain meet a fault, and counts them.
type storm struct {
	scenario
	began time.Time

	mu       sync.Mutex
	requests map[string]int
	drawn    map[string]int
	injected map[fault]int
}

func newStorm(c scenario) *storm {
	return &storm{scenario: c, began: time.Now(), requests: map[string]int{}, drawn: map[string]int{}, injected: map[fault]int{}}
}

// diceFor gives the next request of a kind its own dice, so that its fate does not depend on how
// many requests of other kinds came before.
func (s *storm) diceFor(request string) dice {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests[request]++
	hash := fnv.New64a()
	_, _ = fmt.Fprint(hash, request, s.requests[request])
	return dice{rand.New(rand.NewPCG(s.Seed, hash.Sum64()))}
}

// draw returns one of the faults, or mostly noFault, for the next request of a kind, and dice for
// the fault's details. Writes are few and matter most, so they are hit three times as often.
func (s *storm) draw(request string, write bool, faults ...fault) (fault, dice) {
	d, rate := s.diceFor(request), s.Rate
	if write {
		rate *= 3
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.drawn[request] == mostFaults || !d.chance(rate) {
		return noFault, d
	}
	s.drawn[request]++
	return d.oneOf(faults...), d
}

// spellLeft returns how much longer a spell lasts, or zero outside it.
func (s *storm) spellLeft(kind fault) time.Duration {
	now := time.Since(s.began)
	for _, spell := range s.Spells {
		if spell.Kind == kind && now >= spell.From {
			return max(spell.From+spell.Length-now, 0)
		}
	}
	return 0
}

func (s *storm) count(kind fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if kind != noFault {
		s.injected[kind]++
	}
}

func (s *storm) counts() map[fault]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.injected)
}
