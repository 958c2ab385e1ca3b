package drain_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/balancing"
	"github.com/nodedrainer/node-drainer/internal/drain"
	. "github.com/nodedrainer/node-drainer/internal/fixture"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

func TestBalancersThatDidNotFitTheDocumentAreAskedAgain(t *testing.T) {
	d := cordoned(trigger.Termination)
	d.Balancers.Begin(Start)
	seenDrained := map[balancing.ID]bool{}
	for round := 0; !d.Balancers.Done() && round < 500; round++ {
		for i := range 500 {
			if id := balancing.ID(fmt.Sprintf("targetgroup/g%03d/1", i)); id.Key() > d.Balancers.Cursor {
				d.Balancers.Track(drain.Balancer{ID: id})
				d.Balancers.Cursor = id.Key()
			}
		}
		d.Deregistered(Start)
		for _, balancer := range d.Balancers.Draining {
			seenDrained[balancer.ID] = true
		}
		d.Balancers.Draining = nil
		d.ReportBalancers(time.Hour, Start)
	}
	if !d.Balancers.Done() || len(seenDrained) != 500 {
		t.Errorf("done is %t after reading %d of 500", d.Balancers.Done(), len(seenDrained))
	}
}
