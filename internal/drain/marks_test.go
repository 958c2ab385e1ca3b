package drain_test

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
)

// Marks outlive a deploy, and a key that is lost is a change that is never undone.
func TestStoredMarksOpenWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/marks-v1.json")
	var marks drain.Marks
	var want bytes.Buffer
	if err != nil || json.Unmarshal(stored, &marks) != nil || json.Compact(&want, stored) != nil {
		t.Fatalf("cannot read the stored marks: %v", err)
	}
	if got, _ := json.Marshal(marks); string(got) != want.String() {
		t.Errorf("got %s", got)
	}
}

func TestTheEarliestLiveDeadlineWins(t *testing.T) {
	spot, hook := cordoned(drain.Spot).Claim("spot", "boot", start), cordoned(drain.Termination).Claim("hook", "boot", start)
	later := drain.Claim{Deadline: after(600), BootID: "boot"}
	for name, c := range map[string]struct {
		claims    []drain.Claim
		bootID    string
		now, want time.Time
	}{
		"spot first":     {[]drain.Claim{spot, later, hook}, "boot", start, after(120)},
		"spot last":      {[]drain.Claim{hook, later, spot}, "boot", start, after(120)},
		"a hook's limit": {[]drain.Claim{hook}, "boot", start, time.Time{}},
		"it has passed":  {[]drain.Claim{spot}, "boot", after(121), time.Time{}},
		"after a reboot": {[]drain.Claim{spot}, "next boot", start, time.Time{}},
	} {
		if got := (drain.Marks{Claims: c.claims}).Deadline(c.bootID, c.now); !got.Equal(c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestWhenASurvivorReturnsToService(t *testing.T) {
	same := drain.Survivor{BootID: "boot"}
	for name, c := range map[string]struct {
		trigger drain.Trigger
		node    drain.Survivor
		seconds int
		want    bool
	}{
		"spot, in the notice":      {drain.Spot, same, 100, false},
		"spot, long after":         {drain.Spot, same, 600, true},
		"stopped and started":      {drain.StateChange, drain.Survivor{BootID: "boot", LaunchedAt: after(50)}, 60, true},
		"back from the warm pool":  {drain.Termination, same, 60, true},
		"advice, fresh":            {drain.Rebalance, same, 3500, false},
		"advice, come to nothing":  {drain.Rebalance, same, 3700, true},
		"maintenance, still ahead": {drain.Maintenance, drain.Survivor{BootID: "next boot", MaintenancePending: true}, 60, false},
		"maintenance, over":        {drain.Maintenance, same, 60, true},
		"by hand, a week later":    {drain.Manual, same, 7 * 86400, false},
		"by hand, then rebooted":   {drain.Manual, drain.Survivor{BootID: "next boot"}, 60, true},
		"by hand, then uncordoned": {drain.Manual, drain.Survivor{BootID: "boot", UncordonedByHand: true}, 60, true},
	} {
		if got := cordoned(c.trigger).Claim("execution", "boot", start).Over(c.node, time.Hour, after(c.seconds)); got != c.want {
			t.Errorf("%s: over is %t", name, got)
		}
	}
}
