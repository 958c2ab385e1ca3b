package balancing

import (
	"time"

	"github.com/nodedrainer/node-drainer/internal/timing"
)

// Pace spreads calls that several drains make against one allowance.
type Pace struct {
	Interval time.Duration // between calls, in the long run
	Burst    int
}

// mostShares keeps a share large enough for a step to list the balancers and then ask some. A smaller one
// would be spent on the list at each step, and the search would never end.
const mostShares = 4

// PaceFor is one cluster's share of ELB's describe calls. The account gets a burst of 40 and 10 a second.
// While at most mostShares clusters search at once, all drains together stay a little under half of both.
func PaceFor(clusters int) Pace {
	clusters = min(max(clusters, 1), mostShares)
	return Pace{Interval: 220 * time.Millisecond * time.Duration(clusters), Burst: max(14/clusters, 1)}
}

// Book reserves calls after those booked until the given time. It returns when each may be made,
// and the time until which the allowance is then booked.
func (p Pace) Book(bookedUntil time.Time, calls int, now time.Time) ([]time.Time, time.Time) {
	times := make([]time.Time, calls)
	for i := range times {
		bookedUntil = timing.Latest(bookedUntil, now).Add(p.Interval)
		times[i] = timing.Latest(bookedUntil.Add(-time.Duration(p.Burst)*p.Interval), now)
	}
	return times, bookedUntil
}
