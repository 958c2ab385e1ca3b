package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/scene"
)

// The window of group db is days away, whenever the tests run.
var gated = scene.Settings(fmt.Sprintf(`
policies:
  - {match: {group: db}, drain: {windows: [{days: [%s], from: 22:00, to: 05:00, timezone: Europe/Berlin}]}}
  - {match: {group: web}, drain: {alarms: [shop is down, 5xx]}}
`, time.Now().AddDate(0, 0, 4).Weekday()))

func addGroups(s *scene.Scene, names ...string) {
	for _, name := range names {
		s.Check(s.Account.PutGroup(account.Group{Name: name, Tags: sandbox.ClusterTags(sandbox.ClusterName)}))
	}
	s.Sweep()
}

func TestAClosedWindowKeepsOnlyVoluntaryDrainsOfItsPolicyWaiting(t *testing.T) {
	s := scene.New(t, gated)
	addGroups(s, "db")
	ctl, other := operator{t: t, s: s}, s.Node("c")
	leaving, spot := s.Node("a", scene.InGroup("db")), s.Node("b", scene.InGroup("db"), scene.Spot())
	s.Pod("ledger", leaving)
	s.Pod("cache", spot)
	s.Pod("web", other)
	ctl.exits(0, "plan", leaving.Name).says("The next of drain.windows opens at")
	ctl.exits(1, "roll", "db", "--yes").says("its hook cannot hold an instance for so long")
	ctl.exits(2, "drain", leaving.Name, "--now", "--terminate").says("cannot pass the gates")

	s.ScaleIn(leaving)
	termination := s.Drain(leaving)
	expectText(t, termination.Says("paused outside drain.windows, until"), "goes on regardless at")
	s.ScaleIn(other)
	s.Send(spotEvent(spot, time.Now()))

	endsAs(t, s.Drain(other), drain.Drained)
	endsAs(t, s.Drain(spot), drain.Drained)
	expectHeld(t, s, leaving)
	expect(t, len(stops(s, "ledger")) == 0, "a pod was evicted outside its window")

	// The termination then has nothing left to wait for.
	ctl.exits(0, "drain", leaving.Name, "--now", "--force").says("1 pod evicted")
	s.Eventually("the instance is released", func() bool { return s.Hook(leaving).Result == account.Continue })
}

func TestADrainWaitsForAnAlarmThatIsMissingOrFiring(t *testing.T) {
	s := scene.New(t, gated)
	addGroups(s, "web")
	ctl, node := operator{t: t, s: s}, s.Node("a", scene.InGroup("web"))
	// The pod outlasts one read of the alarms, so that EvictBatch makes the next.
	s.Pod("first", node, scene.ExitAfter(12*time.Second))
	s.Pod("second", node, scene.Annotated("node-drainer/order", "1"))
	set := func(state string) {
		s.AWS("cloudwatch", "set-alarm-state", "--alarm-name", "shop is down", "--state-value", state, "--state-reason", "a test")
	}
	s.AWS("cloudwatch", "put-metric-alarm", "--alarm-name", "5xx", "--evaluation-periods", "1", "--comparison-operator", "GreaterThanThreshold")
	ctl.exits(1, "doctor").says("alarm shop is down does not exist")

	s.AWS("cloudwatch", "put-composite-alarm", "--alarm-name", "shop is down", "--alarm-rule", "ALARM(5xx)")
	set("ALARM")
	s.Account.SetShortPages(true)
	s.ScaleIn(node)
	s.Drain(node).Says(`paused while alarm "shop is down" is firing`)
	ctl.exits(0, "doctor").says("warn alarm shop is down is firing")
	expect(t, len(stops(s, "first")) == 0, "a pod was evicted while the alarm fired")

	set("OK")
	endsAs(t, s.Drain(node), drain.Drained)
}

func TestAGroupsPauseIsForThatGroupAlone(t *testing.T) {
	s := scene.New(t)
	const group = "db (prod)"
	addGroups(s, group)
	ctl, paused, other := operator{t: t, s: s}, s.Node("a", scene.InGroup(group)), s.Node("b")
	s.Pod("ledger", paused)
	s.Pod("web", other)
	ctl.exits(2, "pause", "--reason", "typo", "--group", "db").says("no Auto Scaling group db")
	ctl.exits(2, "pause", "--reason", "unset", "--group", "").says("--group is empty")
	ctl.exits(0, "pause", "--reason", "failover", "--group", group).says("drains of group db (prod) are paused", "resume --group 'db (prod)'")

	s.ScaleIn(paused)
	s.ScaleIn(other)

	s.Drain(paused).Says("failover")
	endsAs(t, s.Drain(other), drain.Drained)
	ctl.exits(0, "list").says("group db (prod) are paused")
	expectText(t, s.Drainctl("doctor").Stdout, "voluntary drains of group db (prod) are paused", "resume --group 'db (prod)'")
	ctl.exits(1, "resume", "--cluster", "sandbox").says("no such pause")
	expect(t, len(stops(s, "ledger")) == 0, "a pod was evicted in the pause")
	ctl.exits(0, "resume", "--group", group).says("resumed group db (prod)")
	endsAs(t, s.Drain(paused), drain.Drained)
}
