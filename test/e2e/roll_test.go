package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/creack/pty"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodedrainer/node-drainer/cmd/drainctl/roll"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/child"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/scene"
)

const workers = sandbox.GroupName

// underBothRefreshes runs a test under each answer to whether the termination hook holds back the next batch.
func underBothRefreshes(t *testing.T, settings scene.Option, test func(*testing.T, *scene.Scene)) {
	t.Parallel()
	for _, waits := range []bool{false, true} {
		t.Run(fmt.Sprint("waitsForHooks=", waits), func(t *testing.T) {
			test(t, scene.New(t, settings, booting, scene.Tuned(func(o *sandbox.Options) { o.Account.Refresh.WaitsForHooks = waits })))
		})
	}
}

func addNodes(s *scene.Scene, count int) (nodes []scene.Node) {
	for i := range count {
		nodes = append(nodes, s.Node(fmt.Sprint("old", i)))
	}
	return nodes
}

// terminal is drainctl running on one.
type terminal struct {
	*exec.Cmd
	keyboard *os.File
	s        *scene.Scene
	closed   chan struct{}

	mu     sync.Mutex
	screen bytes.Buffer
}

func onTerminal(t *testing.T, s *scene.Scene, args ...string) *terminal {
	keyboard, tty, err := pty.Open()
	s.Check(err)
	s.Check(pty.Setsize(keyboard, &pty.Winsize{Rows: 40, Cols: 200}))
	term := &terminal{Cmd: exec.CommandContext(t.Context(), scene.Checkout().Path("bin", "drainctl"), args...), keyboard: keyboard, s: s, closed: make(chan struct{})}
	term.Env, term.Stdin, term.Stdout, term.Stderr = append(s.Environ(), "TERM=xterm"), tty, tty, tty
	s.Check(child.Start(term.Cmd))
	s.Check(tty.Close())
	go func() {
		defer close(term.closed)
		_, _ = io.Copy(term, keyboard) // It ends with an error when drainctl exits.
		_ = keyboard.Close()
	}()
	t.Cleanup(func() { t.Logf("%q", term.text()[max(len(term.text())-3000, 0):]) })
	return term
}

func (term *terminal) Write(text []byte) (int, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	return term.screen.Write(text)
}

func (term *terminal) text() string {
	term.mu.Lock()
	defer term.mu.Unlock()
	return term.screen.String()
}

func (term *terminal) shows(text string) {
	term.s.Eventually("drainctl shows "+text, func() bool { return strings.Contains(term.text(), text) })
}

func (term *terminal) exitCode() int {
	_ = term.Wait() // The code tells.
	<-term.closed
	return term.ProcessState.ExitCode()
}

func rollTag(s *scene.Scene) string {
	return s.AWS("autoscaling", "describe-auto-scaling-groups", "--output=text", "--query=AutoScalingGroups[].Tags[?Key=='"+marks.TagRoll+"'].Value")
}

func rollNotices(s *scene.Scene) []account.Notification {
	return slices.DeleteFunc(notifications(s), func(n account.Notification) bool { return !strings.HasPrefix(n.Subject, "roll stopped") })
}

func awaitUnmarkedNewNodes(s *scene.Scene, count int) {
	s.Eventually(fmt.Sprint(count, " new Nodes are left, with no mark"), func() bool {
		left := slices.DeleteFunc(newNodes(s), func(n scene.Node) bool { return s.Account.Instance(n.InstanceID).LifecycleState != "InService" })
		return len(left) == count && !hasRefreshMarks(s, left...)
	})
}

func TestARollMovesEachPodOnceAndNobodyNotices(t *testing.T) {
	underBothRefreshes(t, rolling, func(t *testing.T, s *scene.Scene) {
		s.GrantReplaceFirst()
		old := addNodes(s, 5)
		s.Deployment("single", 1)
		s.Deployment("web", 6)
		s.Budget("web", 1)
		s.StatefulSet("db", 2)
		s.Expose("single", "web", "db")
		lowest := s.LowestReady("web")

		operator{t: t, s: s}.exits(0, "roll", workers, "--surge", "2", "--yes").says(
			"5 of 5 instances to replace", "1 first, and then 2 at a time", "9 pods on 5 nodes: 0 blocked, 0 outages", "started instance refresh",
			"replaced 5 of 5 nodes", "9 pods moved, 1 replaced first, 0 forced; 0 outages").omits("\x1b")

		expect(t, len(s.Pods("")) == 18, "9 pods should have had 9 successors: %d in all", len(s.Pods("")))
		expect(t, s.Unserved("single")+s.Unserved("web")+s.Unserved("db") == 0 && lowest() >= 5, "a Service went unserved, or the budget was broken")
		slices.SortFunc(old, func(a, b scene.Node) int { return s.Hook(a).Started.Compare(s.Hook(b).Started) })
		expect(t, s.Hook(old[0]).Ended.Before(s.Hook(old[1]).Started), "the second node did not wait for the canary's drain")
		expect(t, s.Hook(old[2]).Ended.Before(s.Hook(old[4]).Started) || s.Hook(old[1]).Ended.Before(s.Hook(old[4]).Started), "more than two batches were on the hook")
		s.Eventually("no mark is left", func() bool { return !hasRefreshMarks(s, s.Nodes()...) && rollTag(s) == "" })
	})
}

// The cluster-autoscaler is never paused, so it may resize the group at any moment of a roll.
func TestARollEndsWellThoughItsGroupIsResized(t *testing.T) {
	underBothRefreshes(t, rolling, func(t *testing.T, s *scene.Scene) {
		s.GrantReplaceFirst()
		old := addNodes(s, 4)
		s.Deployment("single", 1)
		s.Deployment("web", 4)
		s.Expose("single", "web")
		resize := func(size string) {
			s.AWS("autoscaling", "set-desired-capacity", "--auto-scaling-group-name", workers, "--desired-capacity", size)
		}
		term := onTerminal(t, s, "roll", workers, "--yes")

		onHook(s, old...)
		resize("6")
		term.shows("2 of 4 replaced")
		resize("3")

		expect(t, term.exitCode() == 0, "drainctl failed")
		expectText(t, term.text(), "replaced 4 of 4 nodes", "0 forced; 0 outages")
		expect(t, s.Unserved("single")+s.Unserved("web") == 0, "a Service went unserved")
		awaitUnmarkedNewNodes(s, 3)
	})
}

// Neither is a fault of the new image, so neither may stop the roll.
func TestARollEndsWellThoughSpotTakesAnOldNodeAndANewOne(t *testing.T) {
	s := scene.New(t, rolling, booting)
	old := addNodes(s, 4)
	s.Deployment("web", 8)
	s.Budget("web", 1)
	s.Expose("web")
	term := onTerminal(t, s, "roll", workers, "--yes")
	_, rest := onHook(s, old...)

	for _, node := range []scene.Node{rest[len(rest)-1], newNodes(s)[0]} {
		interrupt(s, node, "terminate", 20*time.Second)
	}

	expect(t, term.exitCode() == 0, "drainctl failed")
	expectText(t, term.text(), "replaced 4 of 4 nodes")
	expect(t, s.Unserved("web") == 0 && len(rollNotices(s)) == 0, "the Service went unserved, or the roll was stopped")
	awaitUnmarkedNewNodes(s, 4)
}

func TestAFailedCanaryStopsTheRollBeforeAnotherNodeGoes(t *testing.T) {
	underBothRefreshes(t, rolling, func(t *testing.T, s *scene.Scene) {
		s.GrantReplaceFirst()
		old := addNodes(s, 3)
		for i, node := range old {
			s.Pod(fmt.Sprint("held", i), node, scene.Annotated("node-drainer/drain", "wait"))
		}
		term := onTerminal(t, s, "roll", workers, "--surge=100%", "--yes")
		canary, rest := onHook(s, old...)
		term.shows("is protected")
		// Long enough for a refresh that does not wait to have its next batch Ready.
		s.Eventually("time has passed", func() bool { return time.Since(s.Hook(canary).Started) > 12*time.Second })
		s.Drain(canary).Stop()

		s.Sweep()
		s.Sweep()

		expect(t, term.exitCode() == 1, "drainctl did not fail")
		expectText(t, term.text(), "the stack stopped the roll with 3 old instances left, because the drain of "+canary.InstanceID)
		notices := rollNotices(s)
		expect(t, len(notices) == 1 && strings.Contains(notices[0].Message, "drainctl retry") && strings.Contains(notices[0].Message, "--skip-matching"), "%+v", notices)
		operator{t: t, s: s}.exits(0, "release", canary.InstanceID, "--yes")
		awaitRefresh(t, s, types.InstanceRefreshStatusCancelled)
		for _, node := range rest {
			expect(t, s.Account.Instance(node.InstanceID).LifecycleState == "InService" && !hasRefreshMarks(s, node), "%s was not left as it was", node.Name)
		}
	})
}

func TestAnImageThatNeverJoinsStopsTheRollAndCostsNoNode(t *testing.T) {
	s := scene.New(t, launching, booting)
	old := addNodes(s, 2)
	s.BrokenImage.Store(true)
	term := onTerminal(t, s, "roll", workers, "--yes")
	term.shows("1 launching")

	sweepUntil(s, "the roll is stopped", func() bool { return len(rollNotices(s)) > 0 })

	expect(t, term.exitCode() == 1, "drainctl did not fail")
	expectText(t, term.text(), "was not a Ready Node after 45s")
	awaitRefresh(t, s, types.InstanceRefreshStatusCancelled)
	s.Sweep()
	expect(t, len(rollNotices(s)) == 1 && !hasRefreshMarks(s, old...), "want one notification and no mark")
	for _, node := range old {
		expect(t, len(s.Account.LifecycleActions(node.InstanceID)) == 0, "%s was taken", node.Name)
	}
}

var briefRoll = scene.Settings("{launch: {enabled: true}, drain: {keepServing: 8s}}")

// crashFromNowOn leaves a StatefulSet's members as they are, and has each new one crash.
func crashFromNowOn(t *testing.T, s *scene.Scene, name string) {
	crashes := `{"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null},
		"template": {"metadata": {"annotations": {"` + cluster.CrashLoop + `": "true"}}}}}`
	_, err := s.Kube.AppsV1().StatefulSets(s.Namespace).Patch(t.Context(), name, "application/merge-patch+json", []byte(crashes), metav1.PatchOptions{})
	s.Check(err)
}

// No sweep runs, so the canary's drain must stop the roll itself, before it lets its instance go.
func TestAnImageOnWhichPodsCrashCostsOnlyTheCanary(t *testing.T) {
	underBothRefreshes(t, briefRoll, func(t *testing.T, s *scene.Scene) {
		old := addNodes(s, 3)
		s.StatefulSet("db", 3)
		for _, node := range old {
			expect(t, len(s.PodsOn(node, "db")) == 1, "the scheduler has not spread the members")
		}
		crashFromNowOn(t, s, "db")

		operator{t: t, s: s}.exits(1, "roll", workers, "--yes").says("the stack stopped the roll", "StatefulSet "+s.Namespace+"/db")

		awaitRefresh(t, s, types.InstanceRefreshStatusCancelled)
		_, rest := onHook(s, old...)
		for _, node := range rest {
			expect(t, s.Account.Instance(node.InstanceID).LifecycleState == "InService", "%s was given up", node.Name)
		}
		notices := rollNotices(s)
		expect(t, s.ReadyPods("db") == 2 && len(notices) == 1 && strings.Contains(notices[0].Message, "CrashLoopBackOff"), "%+v", notices)
	})
}

// Every receipt is clean, since the pod crashes only after its drain has seen it land.
func TestARollFailsIfWhatHadLandedHasCrashedSince(t *testing.T) {
	s := scene.New(t, booting)
	old := addNodes(s, 2)
	s.StatefulSet("db", 1, scene.On(old[0]))
	s.StatefulSet("queue", 1, scene.On(old[1]))
	term := onTerminal(t, s, "roll", workers, "--yes", "--canary-wait=8s")
	first, rest := onHook(s, old...)
	// This keeps the roll from ending before the crash.
	s.Pod("hold", rest[0], scene.Annotated("node-drainer/drain", "wait"))
	s.Drain(first).Succeeds()

	moved := "db"
	if first.Name == old[1].Name {
		moved = "queue"
	}
	crashes := `{"spec": {"template": {"metadata": {"annotations": {"` + cluster.CrashLoop + `": "true"}}}}}`
	_, err := s.Kube.AppsV1().StatefulSets(s.Namespace).Patch(t.Context(), moved, "application/merge-patch+json", []byte(crashes), metav1.PatchOptions{})
	s.Check(err)
	s.Eventually(moved+" is down", func() bool { return s.ReadyPods(moved) == 0 })
	removePod(t, s, "hold")

	expect(t, term.exitCode() == 1, "drainctl did not fail")
	expectText(t, term.text(), "every old instance is gone, but", "StatefulSet "+s.Namespace+"/"+moved+": pod")
}

func TestARollOutlivesDrainctlAndIsPickedUpAgain(t *testing.T) {
	s := scene.New(t, booting)
	addNodes(s, 3)
	s.Deployment("web", 3)
	term := onTerminal(t, s, "roll", workers, "--canary-wait=15s")
	term.shows("has no launch hook")
	term.shows("Type yes")
	expect(t, refreshStatus(t, s) == "", "the roll began before the answer")
	_, err := term.keyboard.WriteString("yes\n")
	s.Check(err)
	term.shows("1 of 3 replaced")

	s.Check(term.Process.Signal(os.Interrupt))

	expect(t, term.exitCode() == 130 && strings.Contains(term.text(), "\x1b["), "want a picture that is redrawn, and the exit code of an interrupt")
	expectText(t, term.text(), "the roll goes on without drainctl")
	lines := strings.Split(strings.TrimSpace(operator{t: t, s: s}.exits(0, "roll", workers, "-o", "json").Stdout), "\n")
	var last struct{ Summary roll.Summary }
	for _, line := range lines {
		s.Check(json.Unmarshal([]byte(line), &last))
	}
	expect(t, len(lines) > 1 && last.Summary.Replaced == 3 && last.Summary.Total == 3 && last.Summary.PodsMoved == 3, "%+v", last.Summary)
}

func TestARollChecksFirst(t *testing.T) {
	s := scene.New(t, booting)
	o, node := operator{t: t, s: s}, s.Node("a")
	s.StatefulSet("single", 1)
	s.Check(s.Account.PutGroup(account.Group{Name: "strangers", Tags: sandbox.ClusterTags("another")}))

	o.exits(0, "roll", workers, "--dry-run").says("1 of 1 instance to replace", "0 blocked, 1 outage", "OUTAGE: it has one replica")
	o.exits(1, "roll", workers).says("nothing was started", "--yes")
	o.exits(0, "roll", workers, "--skip-matching", "--yes").says("0 of 1 instance to replace")
	o.exits(1, "roll", "strangers", "--yes").says("nothing would drain them")
	o.exits(3, "roll", "absent").says("there is no Auto Scaling group absent")
	o.exits(2, "roll", workers, "--surge=0").says("such as 5")
	o.exits(2, "roll", workers, "--cancel", "--dry-run")

	s.StatefulSet("ledger", 1, scene.On(node))
	s.Budget("ledger", 0)
	protected := s.Node("b", func(n *sandbox.NodeSpec) { n.Instance.Protected = true })
	o.exits(1, "roll", workers, "--dry-run").says("Protected from scale-in", protected.InstanceID, "is blocked. After", "would be blocked")
	expect(t, refreshStatus(t, s) == "", "a refresh was started")
}
