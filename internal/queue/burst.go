package queue

import (
	"slices"
	"time"
)

// The queue takes one write at a time, so the last drain of a large batch would wait for all the others'
// writes although there is a slot for it. In a burst, one drain therefore takes slots for the rest.
const (
	// BurstSpan is how far apart drains may arrive and still be of one burst.
	BurstSpan = 10 * time.Second
	// leastBurst is how many must have taken a slot in that time.
	leastBurst = 3
)

// InBurst reports whether drains are taking slots in quick succession.
func (q Queue) InBurst(now time.Time) bool {
	recent := slices.DeleteFunc(slices.Clone(q), func(e Entry) bool { return !e.Holds || now.Sub(e.ArrivedAt) >= BurstSpan })
	return len(recent) >= leastBurst
}

// Admitting returns the queue with a slot for each of the entries whose instance it does not list. It
// admits none unless there is a slot for all that want one, so that nobody is passed over.
func (q Queue) Admitting(entries []Entry, slots int) Queue {
	admitted := q
	for _, entry := range entries {
		if slices.ContainsFunc(admitted, func(e Entry) bool { return e.Instance == entry.Instance }) {
			continue
		}
		entry.Holds = true
		if admitted = admitted.With(entry); admitted.instancesIn(entry.Pool) > slots {
			return q
		}
	}
	return admitted
}

// instancesIn counts the idle ones too, since they keep their place.
func (q Queue) instancesIn(pool string) int {
	instances := map[string]bool{}
	for _, e := range q {
		if e.Pool == pool {
			instances[e.Instance] = true
		}
	}
	return len(instances)
}
