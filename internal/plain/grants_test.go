package plain_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/plain"
)

// grantsOf also returns the warnings.
func grantsOf(t *testing.T, file string) (map[string]any, string) {
	t.Helper()
	values, err := valuesOf(file, prod)
	if err != nil {
		t.Fatal(err)
	}
	grants, err := plain.Grants(values[plain.Settings].(string), stack)
	if err != nil {
		t.Fatal(err)
	}
	return grants, values[plain.Warnings].(string)
}

func TestTheGraphAndTheGrantFollowTheSteps(t *testing.T) {
	const here, there = "arn:aws:lambda:eu-west-1:111122223333:function:", "arn:aws:lambda:eu-west-1:999999999999:function:upload:live"
	const before = "steps: {beforeEviction: [{name: a, function: consul}, {name: b, function: consul}]}"
	for file, want := range map[string]string{
		"":                         "no steps, no steps, no steps, " + here + "no/steps",
		before:                     "Deregister, EvictBatch, no steps, " + here + "consul",
		before + "\nmode: observe": "Deregister, EvictBatch, no steps, " + here + "no/steps",
		"policies: [{match: {group: db}, steps: {afterDrain: [{name: a, function: '" + there + "'}]}}]": "no steps, no steps, Complete, " + there,
	} {
		g, _ := grantsOf(t, file)
		got := fmt.Sprintf("%s, %s, %s, %s", g[plain.Detour("Deregister")], g[plain.Detour("EvictBatch")], g[plain.Detour("Complete")], g[plain.StepFunctions])
		if got != want {
			t.Errorf("%s: got %s, want %s", file, got, want)
		}
	}
}

func TestGroupsThatDoNotFitInAnAnswerAreWarnedOf(t *testing.T) {
	for count, fits := range map[int]bool{12: true, 13: false} {
		var names []string
		for i := range count {
			names = append(names, fmt.Sprintf("g%039d", i))
		}
		grants, warnings := grantsOf(t, "hooks: {groups: ["+strings.Join(names, ", ")+"]}")
		named, warned := strings.Contains(grants[plain.OtherGroups].(string), names[0]), strings.Contains(warnings, "any group")
		if size := len(asJSON(grants)); named != fits || warned == fits || size > 4096-550 {
			t.Errorf("%d groups: the answer has %d bytes and names them: %t; the warnings are %s", count, size, named, warnings)
		}
	}
}

func TestAnObserverMayTakeHooksOffOnlyForADayAfterItHasActed(t *testing.T) {
	now := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	observing := parametersOf("mode: observe")
	for name, c := range map[string]struct {
		former, present plain.Parameters
		want            string
	}{
		"acting":                  {observing, parametersOf(""), "2999-01-01"},
		"a new observer":          {plain.Parameters{}, observing, "2000-01-01"},
		"an observer's update":    {observing, observing, "2000-01-01"},
		"the change":              {parametersOf(""), observing, "2027-01-02"},
		"back from a bad setting": {parametersOf("drian: {}"), observing, "2000-01-01"},
	} {
		values, err := c.present.Values(plain.Deploy{Stack: stack, Now: now, Former: c.former})
		if err != nil || values[plain.UnhookUntil] != c.want+"T00:00:00Z" {
			t.Errorf("%s: until %v (%v), want %s", name, values[plain.UnhookUntil], err, c.want)
		}
	}
}
