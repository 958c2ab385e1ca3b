package trigger_test

import (
	"strings"
	"testing"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

func TestEveryEventInTheSettingsHasTraits(t *testing.T) {
	for key := range config.Defaults().Events.Actions() {
		if !trigger.Trigger(key).Drains() {
			t.Errorf("events.%s has no row", key)
		}
	}
}

func TestOnlyADrainThatCanWaitQueuesOrTimesOut(t *testing.T) {
	for kind, want := range map[trigger.Trigger]string{
		trigger.Termination: "queues, times out", trigger.Manual: "queues, times out", trigger.Rebalance: "queues, times out",
		trigger.Maintenance: "queues", trigger.Final: "forces",
		trigger.Spot: "involuntary", trigger.CapacityReservation: "involuntary", trigger.StateChange: "involuntary",
	} {
		traits := kind.Traits()
		for word, has := range map[string]bool{"queues": traits.Queues, "times out": traits.TimesOut, "forces": traits.Forces, "involuntary": traits.Involuntary} {
			if has != strings.Contains(want, word) {
				t.Errorf("%s: %q is %t", kind, word, has)
			}
		}
	}
}
