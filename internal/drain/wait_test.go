package drain_test

import (
	"fmt"
	"testing"
	"time"

	. "github.com/nodedrainer/node-drainer/internal/fixture"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

func TestABlockedDrainLooksOnceAMinuteLaterEveryFiveAndEndsInsideItsHook(t *testing.T) {
	settings := defaults
	settings.Drain.Timeout = config.Duration(48 * time.Hour)
	for _, seconds := range []int{30, 31, 60, 300, 840, 1728, 1800, 7200} {
		d, timeout := evicting(trigger.Termination, settings), time.Duration(seconds)*time.Second
		d.SetHook(timeout, Start)
		now := Start
		for ; ; now = afterWait(d, now).Add(200 * time.Millisecond) {
			if rest := d.Admit(stage.Named(stage.EvictBatch), now); !rest.IsZero() {
				t.Fatalf("hook timeout %s, after %s: %s", timeout, now.Sub(Start), rest.Summary)
			}
			if d.Hook.NeedsBeat(now) {
				d.Hook.BeatAt = now
			}
			if len(evict(d, settings, now, Pod("a")).With(eviction.Delete)) > 0 {
				break
			}
			if d.WaitSeconds == 0 {
				now = now.Add(drain.WatchFor) // The next step watches.
			}
			if d.WaitSeconds > 300 || d.WaitSeconds > 60 && now.Before(After(3600)) {
				t.Fatalf("hook timeout %s: after %s it sleeps for %d s", timeout, now.Sub(Start), d.WaitSeconds)
			}
		}
		if early := d.Hook.Limit.Sub(now); early < 45*time.Second || early > time.Minute {
			t.Errorf("hook timeout %s: a pod with 30 s of grace is forced %s before the hook's limit", timeout, early)
		}
	}
}

func TestDrainsThatStartTogetherDriftApart(t *testing.T) {
	moments := map[time.Time]bool{}
	for i := range 20 {
		d := drain.Document{Instance: drain.Instance{ID: fmt.Sprintf("i-%017x", i)}}
		moments[d.PollAt(Start, After(600))] = true
	}
	if len(moments) < 5 {
		t.Errorf("20 drains poll at %d different moments", len(moments))
	}
}
