package drain

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/eviction"
)

const mostDelays = 5

// Delays is what has kept the drain's pods on their node the longest. A redrive keeps it.
type Delays struct {
	Worst []Delay `json:"worst,omitempty"`
	// CountedAt is zero while no time is to be counted, as in the queue.
	CountedAt time.Time `json:"countedAt,omitzero"`
}

// Delay is the time for which one thing has blocked at least one pod.
type Delay struct {
	eviction.Blocker
	Seconds float64 `json:"seconds"`
	// Lasts says that it still did at the last look.
	Lasts bool `json:"lasts,omitempty"`
}

// count takes in a fresh plan. When the list is full, a new blocker takes the place of the least that has ended.
func (d *Delays) count(plan eviction.Plan, now time.Time) {
	for i := range d.Worst {
		if delay := &d.Worst[i]; delay.Lasts && !d.CountedAt.IsZero() && now.After(d.CountedAt) {
			delay.Seconds = math.Round((delay.Seconds+now.Sub(d.CountedAt).Seconds())*1000) / 1000
		}
		d.Worst[i].Lasts = false
	}
	slices.SortStableFunc(d.Worst, func(a, b Delay) int { return cmp.Compare(b.Seconds, a.Seconds) })
	var others []eviction.Blocker
	for i := range plan {
		if plan[i].Verdict != eviction.Blocked {
			continue
		}
		blocker := plan[i].Blocker()
		blocker.Name = display.Plain(blocker.Name, 80)
		if known := slices.IndexFunc(d.Worst, func(delay Delay) bool { return delay.Blocker == blocker }); known >= 0 {
			d.Worst[known].Lasts = true
		} else if len(others) < mostDelays && !slices.Contains(others, blocker) {
			others = append(others, blocker)
		}
	}
	for _, blocker := range others {
		if len(d.Worst) < mostDelays {
			d.Worst = append(d.Worst, Delay{Blocker: blocker, Lasts: true})
		} else if least := &d.Worst[mostDelays-1]; !least.Lasts {
			*least = Delay{Blocker: blocker, Lasts: true}
		}
	}
	if d.CountedAt = now; len(d.Worst) == 0 {
		d.CountedAt = time.Time{}
	}
}

// forReceipt leaves out what lasted under a second.
func (d Delays) forReceipt() (worst []Delay) {
	for _, delay := range d.Worst {
		if delay.Seconds >= 1 {
			worst = append(worst, Delay{Blocker: delay.Blocker, Seconds: math.Round(delay.Seconds*10) / 10})
		}
	}
	return worst
}
