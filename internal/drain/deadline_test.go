package drain_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
)

func TestGraceIsAsMuchAsExistsAndNeverLongerOrZero(t *testing.T) {
	random := rand.New(rand.NewPCG(9, 10))
	for range 20000 {
		own, left := time.Duration(random.IntN(90))*time.Second, time.Duration(random.IntN(130_000)-10_000)*time.Millisecond
		if drain.GraceWithin(time.Time{}, own, start) != nil {
			t.Fatalf("a grace of %s was changed with no deadline", own)
		}
		given := own
		if asked := drain.GraceWithin(start.Add(left), own, start); asked != nil {
			if given = time.Duration(*asked) * time.Second; given <= 0 {
				t.Fatalf("own %s, %s left: asked for %s", own, left, given)
			}
		}
		if given > own || given > max(left, time.Second) || given <= min(own, left)-time.Second {
			t.Fatalf("own %s, %s left: given %s", own, left, given)
		}
	}
}

func TestAHookLasts100TimeoutsOr48Hours(t *testing.T) {
	for timeout, want := range map[int]int{30: 3000, 1728: 48 * 3600, 7200: 48 * 3600} {
		d := drain.New(request(drain.Termination))
		d.Hold(time.Duration(timeout)*time.Second, after(500))
		if early := after(want).Sub(d.Deadline); !d.Hook.Limit.Equal(after(want)) || early <= 0 || early > time.Minute {
			t.Errorf("a timeout of %d s: limit %s, deadline %s", timeout, d.Hook.Limit, d.Deadline)
		}
	}
}

func TestAnOldEventDoesNotHurryAHookThatIsAlive(t *testing.T) {
	d, now := drain.New(request(drain.Termination)), start.AddDate(0, 0, 7)
	d.Hold(30*time.Minute, now)
	first := d.Deadline
	d.Hold(30*time.Minute, now.Add(time.Hour))
	if first.Sub(now) < 24*time.Hour || !d.Deadline.Equal(first) {
		t.Errorf("the deadline was %s, then %s", first, d.Deadline)
	}
}

func TestAHoldEndsInTimeForALastDrain(t *testing.T) {
	if got := drain.HoldUntil(start, 2*time.Hour, after(48*3600)); !got.Equal(after(7200)) {
		t.Errorf("far from the hook's limit: got %s", got)
	}
	if got := drain.HoldUntil(start, 2*time.Hour, after(3600)); got.After(after(3300)) || got.Before(after(1800)) {
		t.Errorf("an hour from the hook's limit: got %s", got)
	}
}

func TestQueueingYieldsToADeadline(t *testing.T) {
	for _, c := range []struct{ deadline, latest time.Time }{{after(120), start}, {after(7200), after(7200 - 600)}} {
		if got := drain.LeaveQueueAt(c.deadline, 10*time.Minute); got.IsZero() || got.After(c.latest) {
			t.Errorf("a deadline at %s: leaves at %s", c.deadline, got)
		}
	}
	if got := drain.LeaveQueueAt(time.Time{}, time.Minute); !got.IsZero() {
		t.Errorf("no deadline: leaves at %s", got)
	}
}

func TestADeadlineEndsWithItsEvent(t *testing.T) {
	for name, c := range map[string]struct {
		trigger         drain.Trigger
		launchedAt, now time.Time
		want            bool
	}{
		"within the notice":      {drain.Spot, after(-3600), after(60), false},
		"AWS is a little late":   {drain.Spot, after(-3600), after(130), false},
		"it came to nothing":     {drain.Spot, after(-3600), after(3600), true},
		"stopped and started":    {drain.Spot, after(150), after(160), true},
		"started after stopping": {drain.StateChange, after(10), after(20), true},
		"voluntary":              {drain.Termination, after(-3600), after(90000), false},
	} {
		if got := request(c.trigger).Outlived(c.launchedAt, c.now); got != c.want {
			t.Errorf("%s: outlived is %t", name, got)
		}
	}
}
