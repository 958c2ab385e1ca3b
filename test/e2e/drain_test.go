package e2e

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/trigger"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/sandbox/eventbridge"
	"github.com/nodedrainer/node-drainer/test/scene"
)

func TestScaleInDrainsTheNode(t *testing.T) { scaleInStory(t, scene.New(t)) }

func TestScaleInOnTheOldestKubernetes(t *testing.T) {
	scaleInStory(t, scene.New(t, scene.OwnCluster(scene.Checkout().OldestKubernetes())))
}

func scaleInStory(t *testing.T, s *scene.Scene) {
	leaving := s.Node("a", scene.InTargetGroups("web"), scene.InClassicBalancers("legacy"))
	staying := s.Node("b", scene.InTargetGroups("web"))
	// Each old pod is gone before its replacement is Ready, so the budget stands still for a while.
	s.Deployment("web", 3, scene.On(leaving), scene.ReadyAfter(3*time.Second))
	s.Budget("web", 1)
	s.StatefulSet("db", 1, scene.On(leaving), scene.ExitAfter(8*time.Second))
	s.DaemonSet("logs")
	s.Job("report", scene.On(leaving))
	s.Pod("static", leaving, scene.Annotated(corev1.MirrorPodAnnotationKey, "hash"))
	lowest, left := s.LowestReady("web"), leftAtRelease(t, s, leaving)

	s.AWS("autoscaling", "terminate-instance-in-auto-scaling-group", "--instance-id", leaving.InstanceID, "--should-decrement-desired-capacity")
	receipt := endsAs(t, s.Drain(leaving), drain.Drained)

	expectReleased(t, s, leaving, account.Continue)
	expectLeft(t, left, "logs", "report", "static")
	expect(t, lowest() == 2, "the budget allows 2 of 3 ready pods, and the lowest count was %d", lowest())
	expect(t, receipt.Evicted == 4 && receipt.Forced == 0 && receipt.Node == leaving.Name && receipt.Trigger == trigger.Termination, "receipt: %+v", receipt)
	execution := s.Drain(leaving).Now()
	expect(t, regexp.MustCompile(`^`+leaving.InstanceID+`-termination-\d{8}T\d{6}Z$`).MatchString(execution.Name), "name: %s", execution.Name)
	for _, eviction := range s.Requests("create", "pods/eviction") {
		expectText(t, string(eviction.Body), `"policy/v1"`, `"preconditions":{"uid":`)
	}
	expect(t, len(stops(s, "web")) == 3, "3 pods took %d accepted evictions", len(stops(s, "web")))
	expectUntouched(t, s, staying)
	expect(t, s.Account.Targets(staying.InstanceID)[0].State == account.Registered, "the other node left its target group")

	stateChangesSettle(s, leaving)
	expect(t, len(s.Executions(leaving)) == 1, "an ordinary scale-in took %d executions", len(s.Executions(leaving)))
}

// The pod alone outlasts both the functions' timeout and the hook's, and each other wait outlasts
// the time between two heartbeats. The steps that seldom wait are refused until they have heartbeated.
func TestADrainOutlastsTheFunctionsAndTheHookTimeout(t *testing.T) {
	s := scene.New(t, shortHook, scene.Proxied())
	addTargetGroup(s, "slow", 80*time.Second)
	node := s.Node("a", scene.InTargetGroups("slow"))
	s.Volume("data", 12*time.Second)
	s.Pod("db", node, scene.Grace(10*time.Minute), scene.ExitAfter(40*time.Second), scene.Mounting("data"))
	hasBeaten := func(role string) bool {
		return slices.ContainsFunc(calls(s, "Heartbeat"), func(c account.Call) bool { return c.Role == role })
	}
	left := leftAtRelease(t, s, node, func(call account.Call) account.Fault {
		if strings.HasSuffix(call.Action, "DescribeTargetGroups") && !hasBeaten(call.Role) {
			return account.Fault{Fail: account.Throttle}
		}
		return account.Fault{}
	})
	s.Proxy.SetHook(func(r *http.Request) cluster.Fault {
		if r.Method == http.MethodPatch && !hasBeaten(roleOf(s, "cordon")) {
			return cluster.Fault{Status: http.StatusServiceUnavailable}
		}
		return cluster.Fault{}
	})

	s.ScaleIn(node)
	endsAs(t, s.Drain(node), drain.Drained)

	expectReleased(t, s, node, account.Continue)
	expectLeft(t, left)
	expect(t, s.Gone(node, "db")[0].Grace == 10*time.Minute, "the pod's grace period was changed")
}

func TestAnInstanceThatNeverJoinedIsReleased(t *testing.T) {
	s := scene.New(t)
	stranger, bystander := s.Instance(), s.Node("a")

	s.ScaleIn(stranger)
	endsAs(t, s.Drain(stranger), drain.NoNode)

	expectReleased(t, s, stranger, account.Continue)
	tasks := tasksOf(s.Drain(stranger).Now())
	expect(t, slices.Contains(tasks, "Verify") && len(slices.Compact(slices.Clone(tasks))) == len(tasks), "an old instance is verified, and not waited for: %v", tasks)
	expectUntouched(t, s, bystander)
}

func TestADeadInstanceIsReleased(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a")
	blockedApp(s, "web", node)
	dropEvents(s, "State-change", "Lifecycle Action")
	s.Check(s.Account.Terminate(node.InstanceID))
	hook := s.Hook(node)
	s.Check(s.Account.LoseTags(node.InstanceID))
	s.Eventually("the hook's event is lost", func() bool {
		return slices.ContainsFunc(s.Bus.Records(), func(r eventbridge.Record) bool { return strings.Contains(r.DetailType, "Lifecycle") })
	})
	dropEvents(s)

	s.Send(hookEvent(node, sandbox.GroupName, s.Name, hook.Started))
	endsAs(t, s.Drain(node), drain.Gone)

	expectReleased(t, s, node, account.Continue)
	tasks := tasksOf(s.Drain(node).Now())
	expect(t, slices.Equal(tasks, []string{"ResolveNode", "Complete"}), "it took %v", tasks)
}

func TestOnlyOurHookIsCompleted(t *testing.T) {
	s := scene.New(t)
	s.Check(s.Account.PutHook(sandbox.GroupName, account.Hook{Name: "backup"}))
	node := s.Node("a")

	s.ScaleIn(node)
	endsAs(t, s.Drain(node), drain.Drained)
	s.Sweep()

	for _, action := range s.Account.LifecycleActions(node.InstanceID) {
		ours := action.Hook == s.Name
		expect(t, ours == (action.Ending == account.Completed) && ours == (len(action.Heartbeats) > 0), "%+v", action)
	}
	expect(t, len(s.Executions(node)) == 1, "the other party's hook started an execution")
}

func TestBadInputFailsClearlyAndTouchesNothing(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a")
	for input, reason := range map[string]string{
		`{}`:                                     "names no instanceId and no node",
		`"i-0123456789abcdef0"`:                  "expected a JSON object",
		`{"instance": "i-0123456789abcdef0"}`:    `unknown key "instance"`,
		`{"instanceId": "web-1"}`:                "is not like i-",
		`{"instanceId": "i-0123456789abcdef0"}`:  "EC2 knows no instance",
		`{"cluster": "sandbox", "node": ""}`:     "names no instanceId and no node",
		`{"cluster": "sandbox", "node": "nope"}`: "has no node nope",
		`{"cluster": "prod", "node": "a"}`:       `does not serve cluster "prod"`,
	} {
		expectText(t, s.Start("%s", input).Fails("BadInput"), reason, "Nothing was touched")
	}
	expectUntouched(t, s, node)
	for _, request := range s.Audit() {
		expect(t, request.Verb == "get" || request.Verb == "list", "%s %s was sent", request.Verb, request.Resource)
	}
}
