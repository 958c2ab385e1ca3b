package manual

// These stories run on the sandbox, and give the manual its samples.

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/child"
	"github.com/nodedrainer/node-drainer/test/sandbox/lambda"
	"github.com/nodedrainer/node-drainer/test/sandbox/stepfunctions"
	"github.com/nodedrainer/node-drainer/test/scene"
)

var storySettings = `
launch: {enabled: true}
campaigns: {allow: [reboot, run, terminate]}
drain: {replaceFirst: true}
notify: {blockedAfter: 2s}
policies:
  - {name: batch, match: {group: batch}, drain: {timeout: 5s, replaceFirst: false}}
  - {match: {group: db}, drain: {windows: [{days: [` + closedDays() + `], from: "22:00", to: "05:00", timezone: Europe/Berlin}]}}
`

// closedDays returns those of the manual's window, unless that may be open while the stories are told.
func closedDays() string {
	if day := time.Now().UTC().Weekday(); day == time.Saturday || day <= time.Monday {
		return "Wed"
	}
	return "Sat, Sun"
}

type story struct {
	*scene.Scene
	t *testing.T
}

func TestSamples(t *testing.T) {
	t.Run("stories", func(t *testing.T) {
		for name, tell := range map[string]func(*testing.T){"a drain": aDrain, "a night": aNight, "rolls": rolls, "a trial": aTrial, "a self-test": aSelftest, "a window": aWindow,
			"reboots": reboots, "evacuations": evacuations, "several groups": severalGroups} {
			t.Run(name, tell)
		}
	})
	for _, page := range pages(t) {
		for _, block := range sampleBlock.FindAllStringSubmatch(read(t, page), -1) {
			if !taken[block[1]] {
				t.Errorf("no story gave the sample %s of %s", block[1], page)
			}
		}
	}
}

func begin(t *testing.T, options ...scene.Option) story {
	s := story{scene.New(t, append([]scene.Option{scene.Presentable(), scene.Settings(storySettings)}, options...)...), t}
	s.Check(s.AllowReplaceFirst(t.Context()))
	s.Account.Subscribe(s.Stack.Outputs()["TopicArn"])
	return s
}

// run returns a drainctl command and its output, as a terminal shows them.
func (s story) run(exitCode int, args ...string) string {
	s.t.Helper()
	outcome := s.Exec("sh", append([]string{"-c", `exec "$0" "$@" 2>&1`, scene.Checkout().Path("bin", "drainctl")}, args...)...)
	if outcome.ExitCode != exitCode {
		s.t.Fatalf("drainctl %v: exit code %d, want %d: %s", args, outcome.ExitCode, exitCode, outcome.Stdout)
	}
	return fmt.Sprintf("$ drainctl %s\n%s", strings.Join(args, " "), outcome.Stdout)
}

// notification waits for one whose subject begins so, and returns it as an email shows it.
func (s story) notification(subject string) (text string) {
	s.Eventually("there is a notification "+subject, func() bool {
		for _, n := range s.Account.Notifications(s.Stack.Outputs()["TopicArn"]) {
			if strings.HasPrefix(n.Subject, subject) {
				text = "Subject: " + n.Subject + "\n\n" + n.Message
			}
		}
		return text != ""
	})
	return text
}

func linesWith(pattern, text string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return !regexp.MustCompile(pattern).MatchString(line) }), "\n")
}

// linesWithout is for lines that a run prints or not, by the machine's speed.
func linesWithout(pattern, text string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(text, "\n"), regexp.MustCompile(pattern).MatchString), "\n")
}

var stepLine = regexp.MustCompile(`^\d\d:\d\d:\d\d  (\w+) `)

// lastOfEachStep leaves out the lines of steps that were repeated later, as they are on a slow machine.
func lastOfEachStep(text string) string {
	var kept []string
	seen := map[string]bool{}
	for _, line := range slices.Backward(strings.Split(text, "\n")) {
		if match := stepLine.FindStringSubmatch(line); match != nil {
			if seen[match[1]] {
				continue
			}
			seen[match[1]] = true
		}
		kept = append(kept, line)
	}
	slices.Reverse(kept)
	return strings.Join(kept, "\n")
}

// exitAtCheckPods ends the node's stopping pods just before CheckPods looks, so that what EvictBatch
// and CheckPods count does not depend on the machine's speed.
func (s story) exitAtCheckPods(node scene.Node) {
	pods := s.Kube.CoreV1().Pods(s.Namespace)
	s.Lambda.SetFault(func(call lambda.Call) lambda.Fault {
		if call.Function != s.Name+"-checkpods" {
			return lambda.NoFault
		}
		list, err := pods.List(s.t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + node.Name})
		if err != nil {
			s.t.Error(err)
			return lambda.NoFault
		}
		for _, pod := range list.Items {
			if pod.DeletionTimestamp != nil {
				// A pod that outlived this shows in the sample.
				_ = pods.Delete(s.t.Context(), pod.Name, *metav1.NewDeleteOptions(0))
			}
		}
		return lambda.NoFault
	})
}

// summaries returns each summary of the nodes' drains, as a roll would print it.
func (s story) summaries(nodes []scene.Node) (lines []string) {
	for _, node := range nodes {
		for _, execution := range s.Executions(node) {
			for _, state := range execution.States {
				lines = append(lines, fmt.Sprintf("%s (%s): %s", node.InstanceID, node.Name, sandbox.Summary(state.Output)))
			}
		}
	}
	return lines
}

func aDrain(t *testing.T) {
	s := begin(t)
	node, other := s.Node("node-1", scene.InTargetGroups("shop")), s.Node("node-2", scene.InTargetGroups("shop"))
	s.Deployment("web", 2, scene.On(node), scene.ExitAfter(time.Hour))
	s.Deployment("checkout", 1, scene.On(node), scene.ExitAfter(time.Hour))
	s.exitAtCheckPods(node)
	s.StatefulSet("cart", 1, scene.On(other))
	s.Expose("web", "checkout")

	sample(t, "doctor", s.run(0, "doctor"))
	sample(t, "plan", s.run(0, "plan", "node-1"))
	sample(t, "plan-all", s.run(0, "plan", "--all"))
	whole := lastOfEachStep(s.run(0, "drain", "node-1"))
	sample(t, "drain", linesWithout(`^  blocked `, whole))
	sample(t, "drain-short", linesWith(`^\$|  (Cordon|Deregister|EvictBatch|Verify|Complete) `, whole))
	sample(t, "restore", s.run(0, "restore", "node-1"))
	sample(t, "pause", s.run(0, "pause", "--reason", "incident-4711", "--for", "2h")+s.run(0, "resume"))
}

func aNight(t *testing.T) {
	s := begin(t)
	s.Check(s.Account.PutGroup(account.Group{Name: "batch", Tags: sandbox.ClusterTags(sandbox.ClusterName)}))
	s.Sweep()
	failing, byHand, leaving, spot := s.Node("node-1", scene.InGroup("batch")), s.Node("node-2"), s.Node("node-3"), s.Node("node-4", scene.Spot())
	s.Node("node-5")
	s.Deployment("queue", 1, scene.On(failing))
	s.Budget("queue", 0)
	for app, node := range map[string]scene.Node{"db": byHand, "ledger": leaving, "cache": spot} {
		s.StatefulSet(app, 1, scene.On(node))
		s.Budget(app, 0)
	}

	s.ScaleIn(failing)
	s.Drain(failing).Fails("DrainBlocked")
	sample(t, "list", s.run(0, "list", "--failed"))
	sample(t, "show", s.run(0, "show", "node-1"))

	_, err := s.StepFunctions.Start(s.StateMachineARN(), "kernel-update", `{"node": "node-2"}`)
	s.Check(err)
	sample(t, "notice-blocked", s.notification("drain blocked: node node-2"))
	sample(t, "cancel", linesWithout(`^waiting `, s.run(0, "cancel", "node-2")))

	s.ScaleIn(leaving)
	s.Drain(leaving).Says("is blocked")
	s.Drain(leaving).Stop()
	s.notification("drain aborted: node node-3")

	// Only so much of the notice is left that the pod must go now.
	_, err = s.Account.InterruptSpot(spot.InstanceID, account.Interruption{Time: time.Now().Add(-80 * time.Second)})
	s.Check(err)
	s.Drain(spot).Ends()
	sample(t, "report", s.run(0, "report"))
}

func aWindow(t *testing.T) {
	s := begin(t)
	s.Check(s.Account.PutGroup(account.Group{Name: "db", Tags: sandbox.ClusterTags(sandbox.ClusterName)}))
	node := s.Node("node-1", scene.InGroup("db"))
	s.StatefulSet("ledger", 1, scene.On(node))

	s.Start(`{"node": "node-1"}`).Says("outside drain.windows")
	sample(t, "window", s.run(0, "list"))
}

func rolls(t *testing.T) {
	s := begin(t, scene.Booting(4*time.Second))
	old := []scene.Node{s.Node("node-1"), s.Node("node-2"), s.Node("node-3")}
	s.Deployment("web", 4)
	s.Deployment("checkout", 1)
	whole := s.run(0, "roll", sandbox.GroupName, "--surge", "2", "--yes")
	// Of a drain's summaries, only that its pods are stopping comes in every run.
	sample(t, "roll", linesWith(`^\D|^$|  (InProgress|Successful): | is stopping$`, whole), s.summaries(old)...)

	for _, node := range s.Nodes() {
		if s.Account.Instance(node.InstanceID).LifecycleState == "InService" {
			s.Pod("import-"+node.InstanceID, node, scene.Annotated("node-drainer/drain", "wait"))
		}
	}
	before := len(s.StepFunctions.Executions())
	roll := exec.CommandContext(t.Context(), scene.Checkout().Path("bin", "drainctl"), "roll", sandbox.GroupName, "--yes")
	roll.Env = s.Environ()
	s.Check(child.Start(roll))
	t.Cleanup(func() { _ = roll.Wait() }) // The end of the test has killed it.
	s.Eventually("the canary's drain can be stopped", func() bool {
		return slices.ContainsFunc(s.StepFunctions.Executions()[before:], func(e stepfunctions.Execution) bool {
			return strings.Contains(e.Name, "-termination-") && s.StepFunctions.Stop(e.ARN, "", "") == nil
		})
	})
	s.Sweep()
	sample(t, "notice-roll", s.notification("roll stopped"))
}

func aTrial(t *testing.T) {
	s := begin(t, scene.Settings("mode: observe"))
	s.Check(s.Account.PutHook(sandbox.GroupName, account.Hook{Name: "old-drainer"}))
	first, second := s.Node("node-1"), s.Node("node-2")
	s.Node("node-3")
	s.Deployment("web", 2, scene.On(first))
	s.Deployment("checkout", 1, scene.On(first))
	s.Deployment("db", 1, scene.On(second))
	s.Budget("db", 0)
	for _, node := range []scene.Node{first, second} {
		s.ScaleIn(node)
		s.Drain(node).Succeeds()
	}
	sample(t, "observed", s.run(0, "report")+linesWith(`^\$|bserved\.|^  ended as`, s.run(0, "show", "node-1")))
}

func aSelftest(t *testing.T) {
	s := begin(t)
	s.Patience = 6 * time.Minute
	s.Check(s.Account.PutGroup(account.Group{Name: sandbox.GroupName, Tags: sandbox.ClusterTags(sandbox.ClusterName), CapacityRebalance: true, LaunchesFirst: true}))
	node, _ := s.Node("node-1", scene.InTargetGroups("shop")), s.Node("node-2", scene.InTargetGroups("shop"))
	s.Deployment("web", 2, scene.On(node))
	whole := s.run(0, "selftest", "node-1", "--yes")
	_, fromPlan, _ := strings.Cut(whole, "nothing else drains it\n\n")
	plan, _, _ := strings.Cut(fromPlan, "\n\n")
	_, fromConsent, _ := strings.Cut(fromPlan, "\n  ok    plan ")
	results, _, _ := strings.Cut(fromConsent, "\nLatencies:")
	sample(t, "selftest-node", "$ drainctl selftest node-1 --yes\n…\n"+plan+"\n…\n  ok    plan "+results)
}
