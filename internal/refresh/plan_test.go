package refresh_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/refresh"
)

func TestSurge(t *testing.T) {
	for _, c := range []struct {
		text                      string
		desired, percent, atATime int
	}{
		{"10%", 500, 10, 50}, {" 10 % ", 6, 10, 1}, {"2", 6, 34, 2}, {"1", 500, 1, 5}, {"99", 6, 100, 6}, {"3", 0, 100, 1},
	} {
		var s refresh.Surge
		if err := s.Set(c.text); err != nil || s.PercentOf(c.desired) != c.percent || s.AtATime(c.desired) != c.atATime {
			t.Errorf("%q of %d: %d%%, %d at a time, %v", c.text, c.desired, s.PercentOf(c.desired), s.AtATime(c.desired), err)
		}
	}
	for _, text := range []string{"", "%", "0", "0%", "-1", "101%", "1.5", "ten", "9999999999999999999"} {
		if new(refresh.Surge).Set(text) == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestUpToAHundredInstancesACountIsExact(t *testing.T) {
	for desired := 1; desired <= 100; desired++ {
		for count := 1; count <= desired; count++ {
			if got := (refresh.Surge{Count: count}).AtATime(desired); got != count || refresh.Canaries(desired, desired) != 1 {
				t.Fatalf("%d of %d came to %d, after %d canaries", count, desired, got, refresh.Canaries(desired, desired))
			}
		}
	}
}

func TestInstancesThatAreUpToDateCountAsCanaries(t *testing.T) {
	for _, c := range []struct{ old, size, want int }{{500, 500, 5}, {498, 500, 3}, {9, 10, 0}, {0, 10, 0}, {0, 0, 0}} {
		if got := refresh.Canaries(c.old, c.size); got != c.want {
			t.Errorf("%d old of %d came to %d canaries, want %d", c.old, c.size, got, c.want)
		}
	}
}

func TestASoakMakesARefreshRestAfterEachBatch(t *testing.T) {
	const minute = config.Duration(time.Minute)
	for want, plan := range map[string]refresh.Plan{
		"[1 100] 3m0s":          {SurgePercent: 25, CanaryWait: 3 * minute},
		"[1 26 51 76 100] 5m0s": {SurgePercent: 25, CanaryWait: 3 * minute, Soak: 5 * minute},
		"[1 34 67 100] 3m0s":    {SurgePercent: 33, CanaryWait: 3 * minute, Soak: minute},
		"[1 100] 1m0s":          {SurgePercent: 100, Soak: minute},
	} {
		if got := fmt.Sprint(plan.Checkpoints()); got != want {
			t.Errorf("%+v: got %s, want %s", plan, got, want)
		}
	}
}
