package roll_test

import (
	"testing"

	"github.com/nodedrainer/node-drainer/cmd/drainctl/roll"
	"github.com/nodedrainer/node-drainer/internal/drain"
	. "github.com/nodedrainer/node-drainer/internal/fixture"
	"github.com/nodedrainer/node-drainer/internal/serving"
)

func TestWhenARollIsOver(t *testing.T) {
	running, failed := roll.Drain{}, roll.Drain{Failed: true}
	for name, c := range map[string]struct {
		roll.Progress
		want bool
	}{
		"under way":                      {roll.Progress{Status: "InProgress"}, false},
		"another's goes past a failure":  {roll.Progress{Status: "InProgress", Draining: []roll.Drain{failed}}, false},
		"baking":                         {roll.Progress{Status: "Baking"}, false},
		"successful, but a drain runs":   {roll.Progress{Status: "Successful", Draining: []roll.Drain{running}}, false},
		"successful":                     {roll.Progress{Status: "Successful"}, true},
		"cancelling while drains run":    {roll.Progress{Status: "Cancelling", Draining: []roll.Drain{failed, running}}, false},
		"cancelling until a person acts": {roll.Progress{Status: "Cancelling", Draining: []roll.Drain{failed}}, true},
		"stopped by the stack":           {roll.Progress{Status: "Cancelling", StoppedFor: "why"}, true},
	} {
		if got := c.Over(); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestTheTimeLeftGoesByThePaceSinceTheCanary(t *testing.T) {
	var pace roll.Pace
	for _, look := range []struct{ at, replaced, want int }{{0, 0, 0}, {600, 1, 0}, {700, 11, 400}, {750, 11, 350}, {5000, 11, 1}, {5001, 51, 0}} {
		if got := pace.Left(look.replaced, 51, After(look.at)); got != look.want {
			t.Errorf("%+v: got %d", look, got)
		}
	}
}

func TestASummaryNamesWhatWasNotClean(t *testing.T) {
	var s roll.Summary
	s.Add(drain.Receipt{Outcome: drain.Drained, Node: "a", Evicted: 3})
	s.Add(drain.Receipt{Outcome: drain.Drained, Node: "b", Evicted: 1, Forced: 2, Harm: serving.Harm{Outages: []string{"web"}}})
	s.Add(drain.Receipt{Outcome: drain.Abandoned, Node: "c"})
	if s.PodsMoved != 4 || s.PodsForced != 2 || len(s.Outages) != 1 || len(s.Unclean) != 2 {
		t.Errorf("got %+v", s)
	}
}

func TestARollHasComeThroughOnlyIfItsWorkloadsHave(t *testing.T) {
	for name, c := range map[string]struct {
		receipt drain.Receipt
		want    bool
	}{
		"drained":                {drain.Receipt{Outcome: drain.Drained}, true},
		"a workload is not back": {drain.Receipt{Outcome: drain.Drained, NotLanded: []string{"Deployment shop/web: it crashes"}}, false},
		"abandoned":              {drain.Receipt{Outcome: drain.Abandoned}, false},
	} {
		s := roll.Summary{Progress: roll.Progress{Status: "Successful"}}
		s.AddNotLanded(c.receipt)
		if s.CameThrough() != c.want {
			t.Errorf("%s: got %+v", name, s)
		}
	}
}
