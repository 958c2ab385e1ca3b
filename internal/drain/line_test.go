package drain_test

import (
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/eviction"
	. "github.com/nodedrainer/node-drainer/internal/fixture"
	"github.com/nodedrainer/node-drainer/internal/queue"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

func TestOnlyTimeThatEarlierDrainsHaveUsedIsKeptFromTheTimeout(t *testing.T) {
	for name, c := range map[string]struct {
		behind  bool
		movedAt []int
		want    time.Duration
	}{
		"they use the budget":     {true, []int{-500, 40, 40, 90}, 90 * time.Second},
		"the budget stands still": {true, []int{-500, -500}, 0},
		"nobody is ahead":         {false, []int{40, 90}, 0},
		"the server's clock errs": {true, []int{5000}, 100 * time.Second},
	} {
		d := evicting(trigger.Termination, defaults)
		before := d.TimeoutAt
		for _, at := range c.movedAt {
			d.StandInLine(eviction.Turns{Wants: queue.Wants{"db": 1}, Behind: c.behind, MovedAt: After(at)}, After(100))
		}
		if got := d.TimeoutAt.Sub(before); got != c.want {
			t.Errorf("%s: the timeout moved by %s, want %s", name, got, c.want)
		}
	}
}

func TestADrainInAMovingLineSleepsByItsDistanceFromTheFront(t *testing.T) {
	for rounds, want := range map[int]int{0: 0, 1: 0, 20: 20, 400: 45} {
		d := evicting(trigger.Termination, defaults)
		d.Turn.Slot = "prod"
		d.Pods.MovedAt, d.Pods.Remaining = Start, 1
		d.StandInLine(eviction.Turns{Wants: queue.Wants{"db": 1}, Behind: rounds > 0, Rounds: rounds, MovedAt: After(200)}, After(200))

		evict(d, defaults, After(200), Pod("db"))

		if d.WaitSeconds != want || d.Turn.Idle != (rounds > 1) {
			t.Errorf("%d rounds from the front: waits %d s, want %d; gave up its slot: %t", rounds, d.WaitSeconds, want, d.Turn.Idle)
		}
	}
}
