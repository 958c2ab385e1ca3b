package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/stepfunctions"
	"github.com/nodedrainer/node-drainer/test/scene"
)

const (
	onlyChosen = "hooks: {tag: drain=yes}"
	onlyListed = "hooks: {groups: [untagged]}"
)

func hookedGroups(s *scene.Scene, names ...string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return !slices.Contains(hookNames(s, name), s.Name) })
}

func TestWorkerGroupsAreHookedAtDeployAndUnhookedAtDestroy(t *testing.T) {
	s := scene.New(t, scene.Undeployed())
	addGroup(s, "masters", "k8s.io/role/control-plane", "1")
	addGroup(s, "bastions", "k8s.io/role/bastion", "1")
	addGroup(s, "managed", "eks:nodegroup-name", "pool")
	s.Check(s.Account.PutGroup(account.Group{Name: "kops", Tags: map[string]string{"KubernetesCluster": sandbox.ClusterName}}))
	// More than one page of groups.
	for i := range 110 {
		s.Check(s.Account.PutGroup(account.Group{Name: fmt.Sprint("other-", i), Tags: sandbox.ClusterTags("other")}))
	}
	s.Check(s.Account.PutHook(sandbox.GroupName, account.Hook{Name: "backup"}))

	s.Deploy()
	addGroup(s, "later")
	s.Sweep()

	all := []string{"bastions", "kops", "later", "managed", "masters", "other-0", "workers"}
	hooked, outputs := hookedGroups(s, slices.Clone(all)...), s.Stack.Outputs()
	expect(t, slices.Equal(hooked, []string{"kops", "later", "workers"}), "hooked: %v", hooked)
	hook := s.Account.Hooks("kops")[0]
	expect(t, hook.HeartbeatTimeout == 30*time.Minute && hook.DefaultResult == account.Continue, "%+v", hook)
	expect(t, outputs["HookedGroups"] == "kops, workers", "HookedGroups: %s", outputs["HookedGroups"])
	expectText(t, outputs["ConsoleLink"], "https://console.aws.amazon.com/states/", s.StateMachineARN())
	expect(t, slices.Equal(s.Account.AccessEntries(sandbox.ClusterName), []string{outputs["ClusterRoleArn"]}), "the role has no access entry")

	s.Destroy()
	expect(t, len(hookedGroups(s, all...)) == 0 && len(s.Account.AccessEntries(sandbox.ClusterName)) == 0, "a hook or an access entry is left")
	expect(t, slices.Equal(hookNames(s, sandbox.GroupName), []string{"backup"}), "another party's hook was removed")
}

func TestADeployThatHooksNothingSaysSo(t *testing.T) {
	s := scene.New(t, scene.Undeployed())
	s.Check(s.Account.DeleteGroup(sandbox.GroupName))
	s.Deploy()
	expectText(t, s.Stack.Outputs()["HookedGroups"], "WARNING: no Auto Scaling group has the hook")
}

func TestSettingsNarrowAndWidenTheHookedGroups(t *testing.T) {
	s := scene.New(t, launching, scene.Undeployed())
	addGroup(s, "managed", "eks:nodegroup-name", "pool")
	addGroup(s, "chosen", "drain", "yes")
	s.Check(s.Account.PutGroup(account.Group{Name: "untagged"}))
	expectHooked := func(want ...string) {
		t.Helper()
		s.Sweep()
		hooked := hookedGroups(s, "chosen", "managed", "untagged", "workers")
		expect(t, slices.Equal(hooked, want), "hooked %v, want %v", hooked, want)
	}

	s.Deploy()
	expectHooked("chosen", "managed", "workers")
	s.Update(onlyChosen)
	expectHooked("chosen")
	expect(t, len(hookNames(s, "chosen")) == 1, "the launch hook outlived its setting")
	s.Update(onlyListed)
	expectHooked("untagged")

	node := s.Node("a", scene.InGroup("untagged"))
	s.ScaleIn(node)
	endsAs(t, s.Drain(node), drain.Drained)
}

func TestAHookThatTheUserManagesIsUsedWithItsOwnTimeout(t *testing.T) {
	s := scene.New(t, theirHook, scene.Undeployed())
	s.Check(s.Account.PutHook(sandbox.GroupName, account.Hook{Name: "terraform", HeartbeatTimeout: 30 * time.Second}))
	addGroup(s, "shared", "node-drainer/events.termination", "ignore")
	s.Check(s.Account.PutHook("shared", account.Hook{Name: "terraform"}))
	s.Deploy()
	node := s.Node("a")
	blockedApp(s, "ledger", node)
	s.Node("spare")

	s.ScaleIn(node)
	// By the stack's own timeout, none would be due before this hook had lapsed.
	awaitHeartbeat(s, "evict", node)
	s.Budget("ledger", 1)
	endsAs(t, s.Drain(node), drain.Drained)

	expectReleased(t, s, node, account.Continue)

	ours, theirs := s.Node("b"), s.Node("c", scene.InGroup("shared"))
	dropEvents(s, "Lifecycle Action")
	s.ScaleIn(theirs)
	s.Hook(theirs)
	s.Sweep()
	s.ScaleIn(ours)
	s.Hook(ours)
	s.Destroy()

	expectReleased(t, s, ours, account.Continue)
	expectHeld(t, s, theirs)
	expect(t, len(s.Executions(theirs))+len(s.Hook(theirs).Heartbeats) == 0, "the sweep touched a hook that another drainer answers")
	expect(t, slices.Equal(hookNames(s, sandbox.GroupName), []string{"terraform"}), "hooks: %v", hookNames(s, sandbox.GroupName))
}

func TestTheSweepDrainsAnInstanceWhoseEventWasLost(t *testing.T) {
	s := scene.New(t)
	leaving, pooled := s.Node("a"), s.Node("b")
	s.Pod("web", leaving, scene.ExitAfter(10*time.Second))
	dropEvents(s, "Lifecycle Action")
	s.ScaleIn(leaving)
	s.Check(s.Account.ReturnToWarmPool(pooled.InstanceID))
	s.Hook(leaving)
	s.Hook(pooled)

	s.Sweep()
	s.Sweep()

	for _, node := range []scene.Node{leaving, pooled} {
		endsAs(t, s.Drain(node), drain.Drained)
		expectReleased(t, s, node, account.Continue)
		expect(t, len(s.Executions(node)) == 1, "two sweeps started %d executions", len(s.Executions(node)))
	}
}

func TestAFailedDrainIsHeldAndThenGetsALastDrain(t *testing.T) {
	s := scene.New(t, briefHold)
	node := s.Node("a")
	blockedApp(s, "ledger", node)
	s.Node("spare")
	left := leftAtRelease(t, s, node)
	s.ScaleIn(node)
	s.Drain(node).Fails("DrainBlocked")

	sweepUntil(s, "the last drain starts", func() bool { return len(s.Executions(node)) > 1 })
	receipt := endsAs(t, drainFor(s, node, "final"), drain.Drained)

	failed, final := s.Executions(node)[0], s.Executions(node)[1]
	expect(t, final.Started.Sub(failed.Stopped) > 14*time.Second && failed.RedriveCount == 0, "the failed drain was restarted before its hold ended")
	beats := slices.DeleteFunc(calls(s, "Heartbeat"), func(c account.Call) bool { return !strings.Contains(c.Role, "sweep") })
	expect(t, len(beats) > 1, "the sweep did not heartbeat during the hold")
	expect(t, receipt.Forced == 1 && s.Gone(node, "ledger")[0].Grace == 30*time.Second, "the pod should be deleted with its own grace: %+v", receipt)
	expectLeft(t, left)
}

func TestPeopleAreRemindedOnceAnHourBeforeTheFinalDrain(t *testing.T) {
	s := scene.New(t, scene.Settings("drain: {timeout: 3s, holdFor: 1h2s}"))
	node := s.Node("a")
	blockedApp(s, "ledger", node)
	s.ScaleIn(node)
	s.Drain(node).Fails("DrainBlocked")
	reminders := func() []account.Notification {
		return slices.DeleteFunc(notifications(s), func(n account.Notification) bool { return !strings.Contains(n.Subject, "will be forced") })
	}

	sweepUntil(s, "the reminder is sent", func() bool { return len(reminders()) > 0 })
	s.Sweep()

	expect(t, len(reminders()) == 1, "got the reminders %v", reminders())
	expectText(t, reminders()[0].Subject+reminders()[0].Message, "node "+node.Name, "The instance is held until 20", "blocked by budget")
	expectHeld(t, s, node)
}

func TestAFailedDrainLeavesItsFinalDrainThePodsGrace(t *testing.T) {
	s := scene.New(t, impatient)
	node := s.Node("a")
	s.Pod("slow", node, scene.Annotated("node-drainer/drain", "wait"), scene.Grace(time.Hour))
	began := time.Now()
	s.ScaleIn(node)

	_, text, _ := strings.Cut(s.Drain(node).Fails("DrainBlocked"), "held until ")

	until, err := time.Parse(time.RFC3339, text[:strings.Index(text, ";")])
	s.Check(err)
	// These are the grace, drain.keepServing, and ten minutes for the rest.
	expect(t, (until.Sub(began)-(48*time.Hour-80*time.Minute)).Abs() < time.Minute, "it is held for %s", until.Sub(began))
}

func TestAnInstanceThatDiesAfterItsDrainFailedIsNotHeld(t *testing.T) {
	s := scene.New(t, impatient)
	node := s.Node("a")
	blockedApp(s, "ledger", node)
	s.ScaleIn(node)
	s.Drain(node).Fails("DrainBlocked")

	s.AWS("ec2", "terminate-instances", "--instance-ids", node.InstanceID)
	s.Sweep()

	expectReleased(t, s, node, account.Continue)
}

func TestAGroupThatIsDeletedByForceIsDrainedOnItsStateChanges(t *testing.T) {
	s := scene.New(t)
	node, draining := s.Node("a"), s.Node("b")
	s.Pod("web", node)
	blockedApp(s, "ledger", draining)
	s.ScaleIn(draining)
	inFlight := s.Drain(draining)
	inFlight.Says("blocked by budget")

	s.Check(s.Account.DeleteGroup(sandbox.GroupName))

	inFlight.Succeeds()
	drainFor(s, node, "terminated").Succeeds()
	expect(t, len(stops(s, "web")) > 0 && len(s.Account.LifecycleActions(node.InstanceID)) == 0, "the pod should be removed without any hook")
}

// The grants on hooks go by the group's tags, so AWS refuses these calls once the group is gone.
func TestAGroupThatIsDeletedInMidDrainIsNotTakenForAMissingGrant(t *testing.T) {
	t.Parallel()
	for action, c := range map[string]struct {
		function string
		settings scene.Option
		dueAfter time.Duration
	}{
		"RecordLifecycleActionHeartbeat": {"evict", shortHook, 8 * time.Second},
		"CompleteLifecycleAction":        {"complete", scene.Settings(""), 0},
	} {
		t.Run(action, func(t *testing.T) {
			s := scene.New(t, c.settings)
			node, g := s.Node("a"), gateBefore(t, s, c.function)
			s.Pod("web", node)
			s.ScaleIn(node)

			g.meanwhile(s, func() {
				s.Check(s.Account.DeleteGroup(sandbox.GroupName))
				time.Sleep(c.dueAfter)
			})

			drainFor(s, node, "termination").Succeeds()
			refused := slices.ContainsFunc(calls(s, action), func(call account.Call) bool { return call.ErrorCode == "AccessDenied" })
			expect(t, refused, "the drain met no refusal")
		})
	}
}

func TestAnInstanceIsReleasedEvenIfItsLastDrainFails(t *testing.T) {
	s := scene.New(t, briefHold)
	node := s.Node("a")
	s.Account.DeleteAccessEntry(sandbox.ClusterName, s.Stack.Outputs()["ClusterRoleArn"])
	s.ScaleIn(node)
	s.Drain(node).Fails("RoleNotMapped")

	sweepUntil(s, "the hook has ended", func() bool { return s.Hook(node).Ending != "" })

	expectText(t, drainFor(s, node, "final").Fails("RoleNotMapped"), "released regardless at the next sweep")
	expectReleased(t, s, node, account.Continue)
}

func TestDestroyLetsDrainsEndAndLeavesNothingHeld(t *testing.T) {
	s := scene.New(t, launching)
	draining, failed, awaiting := s.Node("a"), s.Node("b"), s.Node("c")
	s.Pod("slow", draining, scene.ExitAfter(12*time.Second))
	s.Pod("held", failed, scene.Annotated("node-drainer/drain", "wait"))
	_, err := s.Account.ScheduleMaintenance(account.Maintenance{Instances: []string{awaiting.InstanceID}, Start: time.Now().Add(14 * 24 * time.Hour)})
	s.Check(err)
	s.Drain(awaiting).Says("waiting until")
	s.ScaleIn(failed)
	s.Drain(failed).Says("no load balancer")
	s.Drain(failed).Stop()
	dropEvents(s, "Instance-launch")
	_, launched := launchInstance(s, account.InstanceSpec{Group: sandbox.GroupName, Warm: true})
	s.Hook(launched)
	s.ScaleIn(draining)
	s.Drain(draining).Says("slow is stopping")

	s.Destroy()

	endsAs(t, s.Drain(draining), drain.Drained)
	for _, action := range s.Account.LifecycleActions("") {
		expect(t, action.Ending != "" && action.Result == account.Continue, "%+v", action)
	}
	expect(t, s.Drain(awaiting).Now().Status == stepfunctions.Aborted, "the maintenance drain still waits")
	var deleted []string
	for _, step := range s.Stack.Steps() {
		if step.Action == "Delete" {
			deleted = append(deleted, step.LogicalID)
		}
	}
	order := regexp.MustCompile(`DrainerSweep.*DrainersweepFunction.*DrainerHooks.*AccessEntry`)
	expect(t, order.MatchString(strings.Join(deleted, " ")), "the sweep must go before the hooks, and those before the access entry: %v", deleted)
}
