package evict

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/steptest"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

const fullQuota = `pods "web-x" is forbidden: exceeded quota: team, requested: pods=1, used: pods=1, limited: pods=1`

// replacing returns a drain that has detached the one pod of web, and the trait of that Deployment's pods.
func replacing(t *testing.T, kind trigger.Trigger) (*steptest.World, steptest.Trait) {
	w := ready(t, kind)
	w.ExecutionIs(cloud.Running)
	w.AddNamedNode("other", "i-0fffffffffffffff0")
	w.GrantReplaceFirst()
	ofWeb := w.AddDeployment("web")
	w.AddPod("old", ofWeb, steptest.DetachedBy(steptest.ExecutionARN))
	return w, ofWeb
}

func startingOn(node string) steptest.Trait {
	return func(p *corev1.Pod) { p.Spec.NodeName, p.Status = node, corev1.PodStatus{Phase: corev1.PodPending} }
}

func TestAPodGivesWayWhenOnlyItsOwnShareFillsTheQuota(t *testing.T) {
	w, _ := replacing(t, trigger.Termination)
	w.SetReplicaSet("web", 1, 0, fullQuota)
	refusedAt := w.Clock.Now()

	for w.IsDetached("old") && w.Clock.Now().Sub(refusedAt) < time.Minute {
		w.ExpectStopping()
		w.Step(noteAndEvict, stage.EvictBatch)
		w.Wait()
	}
	if waited := w.Clock.Now().Sub(refusedAt); waited < 30*time.Second || w.IsDetached("old") {
		t.Fatalf("after %s, whether the pod is detached is %t", waited, w.IsDetached("old"))
	}

	// The ReplicaSet is content again, and must not be put through the same once more.
	w.SetReplicaSet("web", 1, 1, "")
	w.Step(noteAndEvict, stage.EvictBatch)
	w.ExpectStopping("old")
	steptest.Contains(t, w.Doc.Summary+fmt.Sprint(w.Doc.Notes), "exceeded quota: team")
	steptest.Contains(t, string(w.JSON(w.Doc)), "cannot be replaced first: a ResourceQuota has no room")
}

func TestAPodStaysWhenItsGoingWouldNotLetANewOneBeMade(t *testing.T) {
	for _, refusal := range []string{
		`pods "web-x" is forbidden: exceeded quota: team, requested: pods=1, used: pods=3, limited: pods=2`,
		`admission webhook "images.example.com" denied the request: not signed`,
		`pods "web-" is forbidden: error looking up service account default/web: serviceaccount "web" not found`,
	} {
		t.Run(refusal, func(t *testing.T) {
			w, _ := replacing(t, trigger.Termination)
			w.SetReplicaSet("web", 1, 0, refusal)
			w.StepFor(90*time.Second, noteAndEvict, stage.EvictBatch, stage.WaitForReplicas, "which cannot be made: "+refusal)
			w.ExpectStopping()
		})
	}
}

func TestARefusalThatPassesCostsNoOutage(t *testing.T) {
	w, ofWeb := replacing(t, trigger.Termination)
	w.SetReplicaSet("web", 1, 0, fullQuota)
	w.StepFor(10*time.Second, noteAndEvict, stage.EvictBatch, stage.WaitForReplicas, "exceeded quota")

	w.SetReplicaSet("web", 1, 1, "")
	w.AddPod("new", ofWeb, startingOn("other"))
	w.StepFor(time.Minute, noteAndEvict, stage.EvictBatch, stage.WaitForReplicas, "waits for its replacement to be available")
	w.ExpectStopping()
}

func TestATimeoutReattachesNoPodThatIsAboutToDie(t *testing.T) {
	for name, c := range map[string]struct {
		kind        trigger.Trigger
		change      func(*config.Drain)
		replacement string
		reattached  bool
	}{
		"by hand":                           {trigger.Manual, func(*config.Drain) {}, "other", true},
		"held, and the new pod has no node": {trigger.Termination, func(*config.Drain) {}, "", true},
		"held, and the new pod is starting": {trigger.Termination, func(*config.Drain) {}, "other", false},
		"held for a minute":                 {trigger.Termination, func(d *config.Drain) { d.HoldFor = config.Duration(time.Minute) }, "", false},
		"abandoned":                         {trigger.Termination, func(d *config.Drain) { d.OnTimeout = config.Abandon }, "", false},
	} {
		t.Run(name, func(t *testing.T) {
			w, ofWeb := replacing(t, c.kind)
			w.AddPod("new", ofWeb, startingOn(c.replacement))
			w.Env.Deployment.Drain.Timeout = config.Duration(5 * time.Second)
			c.change(&w.Env.Deployment.Drain)

			for steps := 0; w.Doc.Failure == nil && w.Doc.Outcome == ""; steps++ {
				if steps == 10 {
					t.Fatalf("the drain does not time out: %s", w.Doc.Summary)
				}
				w.Step(noteAndEvict, stage.EvictBatch)
				w.Wait()
			}
			if w.IsDetached("old") == c.reattached {
				t.Errorf("whether the pod is reattached is not %t", c.reattached)
			}
		})
	}
}

func TestTheLastStepOfAStoppedDrainDoesNotDetachAPodThatRestoreHasGivenBack(t *testing.T) {
	for status, detached := range map[string]bool{"ABORTED": false, cloud.Running: true} {
		t.Run(status, func(t *testing.T) {
			w := ready(t, trigger.Termination)
			w.AddNamedNode("other", "i-0fffffffffffffff0")
			w.GrantReplaceFirst()
			w.AddPod("old", w.AddDeployment("web"))
			w.ExecutionIs(status)

			w.Step(noteAndEvict, stage.EvictBatch)

			if w.IsDetached("old") != detached {
				t.Errorf("whether the pod is detached should be %t: %s", detached, w.Doc.Summary)
			}
		})
	}
}
