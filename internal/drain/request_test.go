package drain_test

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/nodedrainer/node-drainer/internal/drain"
)

func ExampleRequest_ExecutionName() {
	fmt.Println(drain.Request{Trigger: drain.Spot, InstanceID: instance, Time: start}.ExecutionName())
	// Output: i-0a1b2c3d4e5f60718-spot-20270203T081500Z
}

func TestEachEventHasAValidNameOfItsOwn(t *testing.T) {
	valid, seen := regexp.MustCompile(`^[0-9A-Za-z_-]{1,80}$`), map[string]bool{}
	for _, r := range []drain.Request{
		{Trigger: drain.Termination, Time: start}, {Trigger: drain.Termination, Time: after(1)}, {Trigger: drain.Final, Time: start},
		{Trigger: drain.Spot, Time: start}, {Trigger: drain.CapacityReservation, Time: start}, {Trigger: drain.Rebalance, Time: start},
		{Trigger: drain.StateChange, Detail: "shutting-down", Time: start}, {Trigger: drain.StateChange, Detail: "terminated", Time: start},
		{Trigger: drain.Maintenance, Detail: "arn:event/1"}, {Trigger: drain.Maintenance, Detail: "arn:event/2"},
	} {
		r.InstanceID = instance
		name := r.ExecutionName()
		id, kind, ok := drain.ParseExecutionName(name)
		if !valid.MatchString(name) || seen[name] || !ok || id != instance || kind != r.Trigger && string(kind) != r.Detail {
			t.Errorf("%+v is named %q, which reads as %q, %q", r, name, id, kind)
		}
		seen[name] = true
	}
	if _, _, ok := drain.ParseExecutionName("5d1c0e7a-3b52-4f09-9c64-2a8e71b0d4f3"); ok {
		t.Error("a name that the console made was read as ours")
	}
}

func TestARepeatedHealthEventKeepsItsName(t *testing.T) {
	first, update := request(drain.Maintenance), request(drain.Maintenance)
	if update.Time = after(86400); first.ExecutionName() != update.ExecutionName() {
		t.Errorf("got %s and %s", first.ExecutionName(), update.ExecutionName())
	}
}

func TestTheInstanceInAProviderID(t *testing.T) {
	for id, want := range map[string]string{
		"aws:///eu-west-1a/" + instance: instance, "aws:////" + instance: instance, instance: instance,
		"": "", "aws:///eu-west-1a/": "", "aws:///eu-west-1a/0a1b/fargate-ip-10-0-1-7": "",
	} {
		if got := drain.InstanceIn(id); got != want {
			t.Errorf("%q: got %q", id, got)
		}
	}
}
