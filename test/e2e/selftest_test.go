package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodedrainer/node-drainer/cmd/drainctl/evidence"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/stepfunctions"
	"github.com/nodedrainer/node-drainer/test/scene"
)

// selftestScene has a cluster of its own, because the canaries' replacements may go to any node.
func selftestScene(t *testing.T, options ...scene.Option) (*scene.Scene, operator) {
	s := scene.New(t, append(options, scene.OwnCluster(scene.Checkout().Kubernetes()))...)
	s.Patience = 6 * time.Minute
	return s, operator{t: t, s: s}
}

func selftestNamespaces(t *testing.T, s *scene.Scene) (names []string) {
	list, err := s.Kube.CoreV1().Namespaces().List(t.Context(), metav1.ListOptions{})
	s.Check(err)
	for _, namespace := range list.Items {
		if strings.HasPrefix(namespace.Name, "node-drainer-selftest-") {
			names = append(names, namespace.Name)
		}
	}
	return names
}

// expectNothingLeft holds after every self-test that does not terminate, however it ends.
func expectNothingLeft(t *testing.T, s *scene.Scene, node scene.Node) {
	t.Helper()
	object := s.NodeObject(node)
	expect(t, !object.Spec.Unschedulable && object.Annotations["node-drainer/marks"] == "", "the node is left as %+v", object.ObjectMeta)
	expect(t, len(selftestNamespaces(t, s)) == 0, "these are left: %s", selftestNamespaces(t, s))
	for _, e := range s.Executions(node) {
		expect(t, e.Status != stepfunctions.Running, "%s is left running", e.Name)
	}
	operator{t: t, s: s}.exits(0, "list", "--running").omits("are paused")
}

func readEvidence(t *testing.T, dir string) (report evidence.Report, text, junit string) {
	t.Helper()
	read := func(name string) []byte {
		content, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		return content
	}
	if err := json.Unmarshal(read("selftest.json"), &report); err != nil {
		t.Fatal(err)
	}
	return report, string(read("selftest.txt")), string(read("selftest.xml"))
}

func expectVerdict(t *testing.T, report evidence.Report, verdict evidence.Verdict, ids string) {
	t.Helper()
	for id := range strings.FieldsSeq(ids) {
		has := slices.ContainsFunc(report.With(verdict), func(a evidence.Assumption) bool { return a.ID == id })
		expect(t, has, "the assumption %s is not %s", id, verdict)
	}
}

func TestSelftestWithNoNodeChangesNothingAndNamesWhatIsBroken(t *testing.T) {
	s := scene.New(t, scene.PrivateRBAC())
	ctl, dir := operator{t: t, s: s}, filepath.Join(t.TempDir(), "evidence")
	before := len(s.Account.Calls())
	printed := ctl.exits(0, "selftest", "--report", dir).says("ok doctor group workers: has the hook", "ok definitions "+s.Name,
		"ok definitions "+s.Name+"-campaign", "ok definitions "+s.Name+"-notice", "ok rules "+s.Name+"-dispatch: gets each of 10 kinds",
		"ok rules "+s.Name+"-notice: gets each of 3 kinds", "ok rules "+s.Name+"-sweep: runs every minute", "ok concurrency", "PASSED")
	report, text, junit := readEvidence(t, dir)
	expect(t, report.Passed && text == printed.Stdout && !strings.Contains(junit, "<failure"), "the evidence is:\n%s\n%s", text, junit)
	expectVerdict(t, report, evidence.Confirmed, "sign-in definitions event-patterns concurrency")
	expectVerdict(t, report, evidence.NotReached, "stop-event hook-event nlb-lag")
	reads := regexp.MustCompile(`:(Describe|List|Get|Test|Validate)|^sts:AssumeRole$`)
	for _, call := range s.Account.Calls()[before:] {
		asksDoctor := call.Action == "lambda:InvokeFunction" && strings.HasSuffix(call.Resources[0], "-doctor")
		expect(t, reads.MatchString(call.Action) || asksDoctor, "it called %s on %s", call.Action, call.Resources)
	}

	for _, rule := range s.Bus.Rules() {
		broken := rule
		broken.Disabled = true
		s.Check(s.Bus.PutRule(broken))
		ctl.exits(1, "selftest").says("FAIL rules", "rule "+rule.Name+" is disabled", "FAILED")
		if strings.Contains(rule.Pattern, "Spot Instance") {
			broken.Disabled, broken.Pattern = false, strings.Replace(rule.Pattern, "Spot Instance", "Spot instance", 1)
			s.Check(s.Bus.PutRule(broken))
			target := rule.Targets[0].ARN[strings.LastIndex(rule.Targets[0].ARN, ":")+1:]
			ctl.exits(1, "selftest").says("FAIL rules "+target+": does not get a spot notice: none of its rules matches", rule.Name,
				"Assumptions refuted: event-patterns")
		}
		s.Check(s.Bus.PutRule(rule))
	}

	// One run names every fault, and touches no node while there is one.
	node := s.Node("a")
	s.Check(s.RevokeVerb(t.Context(), "create", "pods/eviction"))
	s.Eventually("the API server has noticed", func() bool { return s.Drainctl("doctor").ExitCode != 0 })
	s.Check(s.Account.DeleteHook(sandbox.GroupName, s.Name))
	_, err := s.Account.Revoke(roleOf(s, "doctor"), "ec2:DescribeSecurityGroups")
	s.Check(err)
	endless := `{"StartAt": "A", "States": {"A": {"Type": "Pass", "Next": "A"}}}`
	s.Check(s.StepFunctions.PutStateMachine(stepfunctions.StateMachine{Name: s.Name, ARN: s.StateMachineARN(), Definition: endless}))
	s.Lambda.SetConcurrency(10)
	ctl.exits(1, "selftest", node.Name, "--yes", "--report", dir).says(
		"FAIL doctor cluster sandbox: VerbNotGranted", "create pods/eviction", "FAIL doctor group workers: lacks the hook",
		"FAIL doctor AWS: IAMPermissionMissing", "ec2:DescribeSecurityGroups", "FAIL definitions", "MISSING_END_STATE",
		"warn concurrency Lambda lets 10", "4 checks failed")
	report, _, junit = readEvidence(t, dir)
	expect(t, !report.Passed && strings.Count(junit, "<failure") == 4 && report.Count(evidence.Skipped) > 10, "the evidence is:\n%s", junit)
	expectVerdict(t, report, evidence.Refuted, "definitions concurrency")
	expect(t, len(s.Executions(node))+len(selftestNamespaces(t, s)) == 0, "it went on after a failure")

	for _, args := range [][]string{
		{"a", "b"}, {""}, {"--terminate"}, {"--image", "x"}, {"a", "--image", ""}, {"a", "--cleanup"}, {"--timeout", "0s"},
		{"--report", ""}, {"--report", filepath.Join(dir, "selftest.txt")},
	} {
		ctl.exits(2, append([]string{"selftest"}, args...)...).says("--help")
	}
	ctl.exits(3, "selftest", "nowhere").says("no node nowhere")
	ctl.exits(3, "selftest", "--stack", "other").says("there is no stack other")
}

func TestSelftestProvesADrainAndATermination(t *testing.T) {
	s, admin := selftestScene(t, scene.Booting(8*time.Second))
	ctl := withDrainctlsPolicy(t, s)
	s.Check(s.AllowReplaceFirst(t.Context()))
	s.StepFunctions.SetStaleRedriveCount(true)
	node, other := s.Node("a", scene.InTargetGroups("shop")), s.Node("b", scene.InTargetGroups("shop"))
	s.Deployment("shop", 2, scene.On(node))
	dir := t.TempDir()

	ctl.exits(1, "selftest", node.Name).says("The self-test will:", "Goes, in this order:", s.Namespace+"/shop-", "UNFINISHED", "pass --yes")
	expect(t, len(s.Executions(node))+len(selftestNamespaces(t, s)) == 0, "it began without a yes")

	canaries, err := s.Cluster.WatchPods(t.Context(), "")
	s.Check(err)
	ctl.exits(0, "selftest", node.Name, "--yes", "--report", dir).says(s.Namespace+"/shop-",
		"ok canaries", "ok pause", "ok eviction", "ok replace-first its replacement was Ready on "+other.Name, "ok rotation", "ok blocked",
		"ok stop", "ok notification", "ok redrive", "ok cancel", "ok drain the outcome is drained: 3 pods evicted",
		"ok restore", "1 load balancer", "ok cleanup", "is gone", "Latencies:", "PASSED")
	report, text, _ := readEvidence(t, dir)
	expect(t, report.Count(evidence.Skipped) == 0 && len(report.Executions) == 2 && strings.Contains(text, s.Namespace+"/shop-"), "%s", text)
	expectVerdict(t, report, evidence.Confirmed, "stop-event redrive-count redrive-history functions-run grants balancer-grants")
	expectNothingLeft(t, s, node)
	expectUntouched(t, s, other)
	last := s.Executions(node)[1]
	for _, stop := range stops(s, "shop") {
		expect(t, stop.Time.After(last.Started), "the first drain moved %s", stop.Name)
	}
	for _, pod := range canaries.Lives() {
		expect(t, pod.Name != "gate-0" && pod.Name != "web-0" || pod.Node == node.Name && pod.Evicted, "the canary went as %+v", pod)
	}
	s.Eventually("three notifications have come", func() bool { return len(notifications(s)) >= 3 })
	for _, n := range notifications(s) {
		expectText(t, n.Message, "a test", "needs no action")
	}

	left := leftAtRelease(t, s, other)
	ctl.exits(0, "selftest", other.InstanceID, "--terminate", "--yes", "-o", "json").says("TERMINATE",
		"ok cancel", "ok hook", "ok new-node", "ok held", "Terminating:Wait", "ok drain", "ok release", "ok hook-event", "PASSED").decode(&report)
	expectVerdict(t, report, evidence.Confirmed, "hook-event launch-while-held activity-words ended-hook")
	expect(t, len(left()) == 0 && s.Hook(other).Result == account.Continue, "the hook ended as %+v, with %s left", s.Hook(other), left())
	expect(t, len(selftestNamespaces(t, s)) == 0, "its namespace is left")
	admin.exits(0, "list", "-o", "wide").says(other.InstanceID+"-termination-", "SUCCEEDED", "-manual-selftest-")
}

// withDrainctlsPolicy returns an operator who may do only what the manual's policy allows.
func withDrainctlsPolicy(t *testing.T, s *scene.Scene) operator {
	text, err := os.ReadFile(scene.Checkout().Path("docs", "drainctl-policy.json"))
	s.Check(err)
	const role = "arn:aws:iam::" + account.ID + ":role/operator"
	policy := []byte(strings.NewReplacer("STACK", s.Name, "GROUPS", sandbox.GroupName).Replace(string(text)))
	s.Check(s.Account.PutRole(account.Role{ARN: role, Policies: []json.RawMessage{policy}}))
	keys, err := s.Account.Credentials(role)
	s.Check(err)
	return operator{t: t, s: s}.with(
		"AWS_ACCESS_KEY_ID="+keys.AccessKeyID, "AWS_SECRET_ACCESS_KEY="+keys.SecretAccessKey, "AWS_SESSION_TOKEN="+keys.SessionToken)
}
