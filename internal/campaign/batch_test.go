package campaign_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/fixture"
	"github.com/nodedrainer/node-drainer/internal/landing"
	"github.com/nodedrainer/node-drainer/internal/refresh"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

func TestEachNodeIsInOneBatchOfOneZoneAndTheFirstIsACanary(t *testing.T) {
	random := rand.New(rand.NewPCG(28, 1))
	for range 200 {
		request := campaign.Request{Parallel: refresh.Surge{Count: 1 + random.IntN(40), Percent: random.IntN(2) == 0}}
		candidates, left := make([]campaign.Candidate, 1+random.IntN(60)), map[string]campaign.Candidate{}
		for i := range candidates {
			member := campaign.Member{InstanceID: fmt.Sprint(i), Karpenters: random.IntN(5) == 0}
			candidates[i] = campaign.Candidate{Member: member, Zone: fmt.Sprint(random.IntN(3)), Policy: fmt.Sprint(random.IntN(2))}
			left[member.InstanceID] = candidates[i]
		}
		for i, batch := range request.Batches(candidates) {
			if size := len(batch.Members); size == 0 || i == 0 && size > 1 || size > request.Parallel.Of(len(candidates)) {
				t.Fatalf("with %v of %d, batch %d has %d", request.Parallel, len(candidates), i, size)
			}
			for _, m := range batch.Members {
				if c, is := left[m.InstanceID]; !is || c.Zone != batch.Zone || c.Policy != batch.Policy || m.Karpenters != batch.Members[0].Karpenters {
					t.Fatalf("%+v is in %+v, or came before", m, batch)
				}
				delete(left, m.InstanceID)
			}
		}
		if len(left) > 0 {
			t.Fatalf("%v are in no batch", left)
		}
	}
}

func TestNothingStartsAtTheEndOfAWindow(t *testing.T) {
	at := func(text string) time.Time {
		parsed, _ := time.Parse(time.DateTime, "2027-01-0"+text) // The table has only good times.
		return parsed
	}
	for _, c := range []struct{ from, to, now, want string }{
		{"22:00", "05:00", "4 12:00:00", "4 22:00:00"},
		{"22:00", "05:00", "4 23:55:00", "4 23:55:00"},
		{"22:00", "05:00", "5 04:49:59", "5 04:49:59"},
		{"22:00", "05:00", "5 04:50:00", "5 22:00:00"},
		// A short window would otherwise never be used.
		{"22:00", "22:05", "4 22:04:00", "4 22:04:00"},
		{"22:00", "22:05", "4 22:04:30", "5 22:00:00"},
	} {
		if got := campaign.OpensAt(config.Windows{{From: c.from, To: c.to}}, at(c.now)); !got.Equal(at(c.want)) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
	if got := campaign.OpensAt(nil, fixture.Start); !got.Equal(fixture.Start) {
		t.Errorf("with no window it opens at %s", got)
	}
}

func TestHowLongAnErrorIsOutlasted(t *testing.T) {
	for name, want := range map[failure.Name]time.Duration{
		failure.NodeNotBack: 0, failure.RequestRefused: 30 * time.Second, failure.ClusterUnreachable: 15 * time.Minute,
	} {
		d, now := open(`{"zone": "a"}`), fixture.Start
		for d.Failure == nil {
			if result := d.RecordError(stage.Plan, failure.New(name, "what", "fix"), now); d.Failure == nil {
				now = result.At
			}
		}
		if took := now.Sub(fixture.Start); took < want || took > want+want/3 || d.Failure.Name != name {
			t.Errorf("%s: it failed as %s after %s", name, d.Failure.Name, took)
		}
	}
}

func TestARedriveTrustsNoOrderAndNoDrainFromBefore(t *testing.T) {
	d := open(`{"zone": "a", "then": "reboot"}`)
	member := campaign.Member{Phase: campaign.Drained, Order: campaign.Rebooting, OrderedAt: fixture.Start}
	d.Batch = campaign.Batch{Members: []campaign.Member{member}, LookedAt: fixture.Start}
	if !d.Batch.Due(member) || !d.Enter(stage.Finish, 0, fixture.Start).IsZero() {
		t.Fatal("the order is not carried out even without a redrive")
	}
	if result := d.Enter(stage.Finish, 1, fixture.After(1)); result.To != stage.Plan || d.Batch.Has(d.Batch.Due) || !d.Batch.Members[0].Stale {
		t.Errorf("after a redrive it goes to %q with %+v", result.To, d.Batch)
	}
}

func TestTheLargestDocumentFitsAState(t *testing.T) {
	long := func(size int) string { return strings.Repeat("x", size) }
	d := open(`{"zone": "a", "comment": "` + long(16<<10-100) + `"}`)
	var ids, groups []string
	for i := range campaign.MostNodes {
		ids = append(ids, fmt.Sprintf("i-%017x", i))
	}
	for i := range campaign.LargestBatch {
		d.Batch.Members = append(d.Batch.Members, campaign.Member{
			InstanceID: ids[i], Node: long(63), Group: long(100), Phase: campaign.Running, Since: fixture.Start, Drain: long(80), Drains: 3,
			Order: campaign.Terminating, OrderedAt: fixture.Start, UID: long(36), BootID: long(36), Twice: true, Ran: true, Stale: true,
		})
		groups = append(groups, long(100))
	}
	d.Begin(long(100), ids, nil)
	d.Held = groups
	for i := range 1000 {
		d.Watch.AddUnseen([]landing.Move{{Kind: "Deployment", Namespace: "shop", Name: fmt.Sprint(i), Up: 100, Down: 100, Begun: true, Since: fixture.Start}})
		d.Tally.Add(drain.Receipt{Losses: []string{long(1000)}})
		d.Note(fmt.Sprint(i, long(1000)))
	}
	// The Task's parameters and a caught error come on top.
	if size := len(text(t, d)); size > 220<<10 || d.Failure != nil {
		t.Errorf("it has %d KiB, and the failure %v", size>>10, d.Failure)
	}
}

func TestANodeThatIsLostOutweighsAnEarlierFailure(t *testing.T) {
	var batch campaign.Batch
	for i, name := range []failure.Name{failure.DrainFailed, failure.NodeNotBack, failure.DrainFailed} {
		if batch.Fail(&campaign.Member{}, failure.New(name, "what", "fix")); batch.HasCostANode() != (i > 0) {
			t.Errorf("after failure %d the problem is %v", i+1, batch.Problem)
		}
	}
}
