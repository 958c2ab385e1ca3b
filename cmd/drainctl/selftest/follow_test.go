package selftest

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/sfn/types"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/failure"
)

func TestOnlyASoundDrainCountsAsBlockedByTheGate(t *testing.T) {
	const budget, refused = "budget test/gate", "AWS refused elasticloadbalancing:DeregisterTargets"
	for name, c := range map[string]struct {
		// steps each change the document of a blocked drain, and leave an event.
		steps          []func(*drain.Document)
		waits, refused bool
	}{
		"blocked":           {steps: []func(*drain.Document){says("waiting")}, waits: true},
		"by another budget": {steps: []func(*drain.Document){func(d *drain.Document) { d.Pods.Blockers = []string{"budget shop/web"} }}},
		"trying again":      {steps: []func(*drain.Document){func(d *drain.Document) { d.Trouble = &drain.Trouble{} }}},
		"crashed":           {steps: []func(*drain.Document){func(d *drain.Document) { d.Caught = &drain.Caught{Error: "Runtime.ExitError"} }}},
		"about to fail":     {steps: []func(*drain.Document){func(d *drain.Document) { d.Stop(&failure.Failure{Name: failure.ClusterUnreachable}) }}},
		"a refusal noted":   {steps: []func(*drain.Document){func(d *drain.Document) { d.Note(refused) }}, waits: true, refused: true},
		"a refusal earlier": {steps: []func(*drain.Document){says("looking: " + refused), says("waiting")}, waits: true, refused: true},
	} {
		r := newRun(Options{Operator: silent{}})
		r.listAssumptions()
		r.drain = &follower{}
		d := &drain.Document{Version: drain.Version, Summary: "waiting"}
		d.Pods.Blockers = []string{"test/gate-0 is blocked by " + budget}
		for _, step := range c.steps {
			step(d)
			output, err := json.Marshal(d)
			if err != nil {
				t.Fatal(err)
			}
			r.see(types.HistoryEvent{
				Type:                    types.HistoryEventTypeTaskStateExited,
				StateExitedEventDetails: &types.StateExitedEventDetails{Name: new("Deregister"), Output: new(string(output))},
			})
		}
		if waits := r.drain.waitsOnlyFor(budget); waits != c.waits {
			t.Errorf("%s: waits only for the gate: %t", name, waits)
		}
		if err := r.drain.noRefusal(); (err != nil && strings.Contains(err.Error(), refused)) != c.refused {
			t.Errorf("%s: the refusal is %v", name, err)
		}
	}
}

func says(summary string) func(*drain.Document) {
	return func(d *drain.Document) { d.Summary = summary }
}
