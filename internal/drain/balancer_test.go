package drain_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
)

// ELB allows an account a burst of 40 describe calls, and 10 a second.
func TestAllDrainsTogetherUseAtMostHalfOfTheAllowance(t *testing.T) {
	random := rand.New(rand.NewPCG(11, 12))
	for _, clusters := range []int{1, 2, 3, 7, 14, 20} {
		var calls []time.Time
		bookedUntil, now := make([]time.Time, clusters), start
		for range 300 {
			now = now.Add([]time.Duration{0, 0, 50 * time.Millisecond, time.Second, 10 * time.Minute}[random.IntN(5)])
			for cluster := range clusters {
				var times []time.Time
				times, bookedUntil[cluster] = drain.BalancerPace(clusters).Book(bookedUntil[cluster], 1+random.IntN(20), now)
				if times[0].Before(now) {
					t.Fatalf("a call is booked for %s, at %s", times[0], now)
				}
				calls = append(calls, times...)
			}
		}
		slices.SortFunc(calls, time.Time.Compare)
		tokens, last := 20.0, start
		for _, at := range calls {
			if tokens, last = min(20, tokens+5*at.Sub(last).Seconds())-1, at; tokens < 0 {
				t.Fatalf("%d clusters overdraw their half at %s", clusters, at)
			}
		}
	}
}

func TestBalancersThatDidNotFitTheDocumentAreAskedAgain(t *testing.T) {
	d := cordoned(drain.Termination)
	d.Balancers.Begin(start)
	seenDrained := map[drain.BalancerID]bool{}
	for round := 0; !d.Balancers.Done() && round < 500; round++ {
		for i := range 500 {
			if id := drain.BalancerID(fmt.Sprintf("targetgroup/g%03d/1", i)); id.Key() > d.Balancers.Cursor {
				d.Balancers.Track(drain.Balancer{ID: id})
				d.Balancers.Cursor = id.Key()
			}
		}
		d.Deregistered(start)
		for _, balancer := range d.Balancers.Draining {
			seenDrained[balancer.ID] = true
		}
		d.Balancers.Draining = nil
		d.ReportBalancers(time.Hour, start)
	}
	if !d.Balancers.Done() || len(seenDrained) != 500 {
		t.Errorf("done is %t after reading %d of 500", d.Balancers.Done(), len(seenDrained))
	}
}

func ExampleTargetGroupID() {
	byARN := drain.TargetGroupID("arn:aws-cn:elasticloadbalancing:cn-north-1:111122223333:targetgroup/web/0123456789abcdef")
	byName := drain.TargetGroupID("web")
	fmt.Println(byARN, byARN.Complete(), byName.Complete())
	fmt.Println(byARN.Key() == byName.Key(), byName.Key() == drain.ClassicID("web").Key())
	// Output:
	// targetgroup/web/0123456789abcdef true false
	// true false
}
