package drain_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
)

func failing(name drain.ErrorName) error {
	return fmt.Errorf("wrapped: %w", drain.Fail(name, "it broke", "mend it"))
}

func TestHowLongAnErrorIsOutlasted(t *testing.T) {
	longRunning := evicting(drain.Manual, defaults)
	longRunning.Steps = 1000
	for name, c := range map[string]struct {
		d           *drain.Document
		err         error
		want        drain.ErrorName
		least, most time.Duration
	}{
		"bad input":            {drain.New(request(drain.Manual)), failing(drain.BadInput), drain.BadInput, 0, 0},
		"401":                  {evicting(drain.Termination, defaults), failing(drain.RoleNotMapped), drain.RoleNotMapped, 10 * time.Second, 15 * time.Second},
		"never reached":        {drain.New(request(drain.Manual)), failing(drain.ClusterUnreachable), drain.ClusterUnreachable, time.Second, 30 * time.Second},
		"a restarting server":  {evicting(drain.Termination, defaults), failing(drain.ClusterUnreachable), drain.ClusterUnreachable, time.Minute, 5 * time.Minute},
		"an unnamed error":     {evicting(drain.Termination, defaults), errors.New("500"), drain.ServiceUnavailable, time.Minute, 5 * time.Minute},
		"spot, never reached":  {drain.New(request(drain.Spot)), failing(drain.ClusterUnreachable), drain.ClusterUnreachable, 100 * time.Second, 2 * time.Minute},
		"403 after many steps": {longRunning, failing(drain.VerbNotGranted), drain.VerbNotGranted, time.Second, 10 * time.Minute},
	} {
		d, now := c.d, start
		for ; now.Sub(start) <= c.most; now = now.Add(time.Duration(d.WaitSeconds) * time.Second) {
			d.Stumble(d.Next, c.err, now)
			if d.Route(now); d.Failure != nil {
				break
			}
			if d.WaitSeconds < 1 || d.Request.Involuntary() && d.WaitSeconds > 5 {
				t.Fatalf("%s: tries again after %d s", name, d.WaitSeconds)
			}
		}
		if d.Next != drain.NeedsAttention || d.Failure.Name != c.want || now.Sub(start) < c.least {
			t.Errorf("%s: after %s, next is %s, with the failure %v", name, now.Sub(start), d.Next, d.Failure)
		}
	}
}

func TestAnOutageDoesNotUseUpThePatienceWithRefusals(t *testing.T) {
	d := evicting(drain.Termination, defaults)
	d.Stumble(drain.EvictBatch, failing(drain.ClusterUnreachable), start)
	d.Stumble(drain.EvictBatch, failing(drain.VerbNotGranted), after(30))
	d.Stumble(drain.EvictBatch, failing(drain.VerbNotGranted), after(39))
	if d.Failure != nil {
		t.Fatalf("the refusals of an API server that has just restarted failed the drain: %s", d.Summary)
	}
	if d.Stumble(drain.EvictBatch, failing(drain.VerbNotGranted), after(40)); d.Failure == nil {
		t.Error("a refusal that lasts is retried without end")
	}
}

func TestSuccessRenewsPatience(t *testing.T) {
	d := evicting(drain.Termination, defaults)
	for second := range 600 {
		d.Stumble(drain.EvictBatch, errors.New("500"), after(second))
		d.Succeed(drain.EvictBatch)
	}
	if d.Failure != nil || d.Trouble != nil {
		t.Errorf("got %s", d.Summary)
	}
}

func TestAnotherLookAtTheInstanceDoesNotRenewPatience(t *testing.T) {
	d := evicting(drain.Termination, defaults)
	for second := 0; second < 600 && d.Failure == nil; second += 10 {
		d.LookAgain("the node is not Ready")
		d.Succeed(drain.EvictBatch)
		d.Resolved = true
		d.Succeed(drain.ResolveNode)
		d.Stumble(drain.EvictBatch, errors.New("500"), after(second))
	}
	if d.Failure == nil {
		t.Errorf("ten minutes later: %s", d.Summary)
	}
}

func TestBalancerTroubleDoesNotDelayASpotEviction(t *testing.T) {
	d := cordoned(drain.Spot)
	look(d, defaults, start, pod("a"))
	wantNext(t, d, drain.Deregister)
	d.Stumble(drain.Deregister, failing(drain.IAMPermissionMissing), start)
	d.Stumble(drain.Deregister, failing(drain.IAMPermissionMissing), after(30))
	d.Route(after(30))
	wantNext(t, d, drain.EvictBatch)
}

func TestACauseSaysWhatTheFixAndWhenTheInstanceGoes(t *testing.T) {
	shortHook := cordoned(drain.Termination)
	shortHook.Hold(30*time.Second, start)
	for want, d := range map[string]*drain.Document{
		"held until 2027-02-03T10:15:00Z":     cordoned(drain.Termination),
		"until 2027-02-03T10:15:00Z":          drain.New(request(drain.Termination)),
		"regardless at 2027-02-03T08:15:30Z":  shortHook,
		"regardless at 2027-02-03T08:17:00Z":  drain.New(request(drain.Spot)),
		"next sweep, by 2027-02-03T08:17:00Z": cordoned(drain.Final),
		"No deadline":                         cordoned(drain.Manual),
	} {
		d.Stop(drain.Fail(drain.VerbNotGranted, "it broke", "mend it"))
		if cause := d.Cause(2*time.Hour, start); !strings.HasPrefix(cause, "it broke. Fix: mend it, then redrive") || !strings.Contains(cause, want) {
			t.Errorf("got %q, want %q", cause, want)
		}
	}
}

func TestAFunctionThatCrashedGivesANamedFailure(t *testing.T) {
	d := cordoned(drain.Termination)
	d.Caught = &drain.Caught{Error: "Sandbox.Timedout", Cause: strings.Repeat("trace\n", 9000)}
	cause := d.Cause(time.Hour, start)
	if d.Failure.Name != drain.StepFailed || !strings.Contains(cause, "Sandbox.Timedout") || len(cause) > 4096 || strings.Contains(cause, "\n") {
		t.Errorf("%s: %q", d.Failure.Name, cause)
	}
}
