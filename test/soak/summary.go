package soak

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// summary adds up the drains of a soak.
type summary struct {
	mu         sync.Mutex
	checked    int
	executions int
	triggers   map[string]int
	faults     map[fault]int
	// breakers holds, for each promise, the seeds that broke it.
	breakers map[promise][]uint64
}

func newSummary() *summary {
	return &summary{triggers: map[string]int{}, faults: map[fault]int{}, breakers: map[promise][]uint64{}}
}

func (s *summary) add(c scenario, executions int, faults map[fault]int, breaches map[promise][]string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.checked++
	s.executions += executions
	switch {
	case c.ScaleIn && c.Spot:
		s.triggers["both"]++
	case c.Spot:
		s.triggers["spot"]++
	default:
		s.triggers["hook"]++
	}
	for kind, count := range faults {
		s.faults[kind] += count
	}
	for name := range breaches {
		s.breakers[name] = append(s.breakers[name], c.Seed)
	}
}

func (s *summary) text(planned int, took time.Duration) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var out strings.Builder
	fmt.Fprintf(&out, "%d of %d drains checked in %s: %d by hook, %d by spot notice, %d by both; %d executions\n",
		s.checked, planned, took.Round(time.Second), s.triggers["hook"], s.triggers["spot"], s.triggers["both"], s.executions)
	out.WriteString("Faults injected\n")
	total := 0
	for _, kind := range slices.Sorted(maps.Keys(s.faults)) {
		total += s.faults[kind]
		fmt.Fprintf(&out, "%7d  %s\n", s.faults[kind], kind)
	}
	fmt.Fprintf(&out, "%7d  in all\nDrains that broke a promise\n", total)
	for _, name := range slices.Sorted(maps.Keys(checks)) {
		fmt.Fprintf(&out, "%7d  %s", len(s.breakers[name]), name)
		if seeds := s.breakers[name]; len(seeds) > 0 {
			fmt.Fprintf(&out, ": seeds %v", slices.Sorted(slices.Values(seeds)))
		}
		out.WriteString("\n")
	}
	return out.String()
}
