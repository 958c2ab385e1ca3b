package soak

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodedrainer/node-drainer/test/sandbox/account"
)

const fellowsNode = "fellow"

// sight adds a change to the workload's record, and counts its Ready pods anew.
func sight(r *records, second float64, node string, ready bool) {
	load := &r.Workloads[0]
	load.Sightings = append(load.Sightings, sighting{At: at(second), WasReady: !ready, podState: podState{Node: node, Ready: ready}})
	slices.SortStableFunc(load.Sightings, func(a, b sighting) int { return a.At.Compare(b.At) })
	left := load.Replicas
	for i := range load.Sightings {
		left += map[bool]int{true: 1, false: -1}[load.Sightings[i].Ready]
		load.Sightings[i].ReadyLeft = left
	}
}

// having makes goodDrain's pod one of a kind. It stops at 2.1, and one that has a controller is Ready elsewhere at 4.
func having(kind podKind) func(*records) {
	return func(r *records) {
		r.Workloads = []workload{{Name: string(kind) + "-web", Kind: kind, Replicas: kind.replicas()}}
		r.Lives[0].Name = r.Workloads[0].Name + "-0"
		sight(r, 2.1, r.NodeName, false)
		if !kind.irreplaceable() {
			sight(r, 4, "bystander", true)
		}
	}
}

// inBatch makes it a member of a StatefulSet, which the drain shares with another.
func inBatch(p policy, replicas int) func(*records) {
	return func(r *records) {
		r.Batch = batchScenario{First: r.Seed, Size: 2, Policy: p}
		r.Fellows = []*records{{scenario: scenario{Seed: r.Seed + 1, Batch: r.Batch}, NodeName: fellowsNode, Began: r.Began}}
		r.Workloads = []workload{{Name: "member-web", Kind: memberPod, Replicas: replicas, Pace: 1}}
		sight(r, 2.1, r.NodeName, false)
		landsAt(4)(r)
	}
}

func fallsAt(node string, second float64) func(*records) {
	return func(r *records) { sight(r, second, node, false) }
}

func landsAt(second float64) func(*records) {
	return func(r *records) { sight(r, second, "bystander", true) }
}

func neverLands(r *records) {
	r.Workloads[0].Sightings = slices.DeleteFunc(r.Workloads[0].Sightings, func(seen sighting) bool { return seen.Ready })
}

func begunLongAgo(r *records) { r.Began = at(2).Add(-shortKeepServing - shortTimeout) }

func inReceipt(key string) func(*records) {
	return func(r *records) {
		r.Executions[0].Output = fmt.Sprintf(`{"receipt": {%q: ["ours/%s-0"]}}`, key, r.Workloads[0].Name)
	}
}

func notified(subject string) func(*records) {
	return func(r *records) {
		r.Notifications = []account.Notification{{Subject: subject, Message: "ours/" + r.Workloads[0].Name + "-0"}}
	}
}

func told(key string) func(*records) { return all(inReceipt(key), notified("drain harmed")) }

func TestHarmIsJudgedByWhatHappened(t *testing.T) {
	const couldWait = "although its drain could wait"
	lastOfTwo := all(having(pairedPod), fallsAt("leaving", 2))
	lastOf := func(p policy) func(*records) { return all(inBatch(p, 2), fallsAt(fellowsNode, 2), told("outages")) }
	fellowHasNotice := func(r *records) { r.Fellows[0].SpotDeadline = at(120) }
	firstByHand := func(r *records) { r.Triggers = []cause{byHand, scaleIn} }
	restarted := func(r *records) { r.Restarts = []time.Time{at(1)} }
	for _, test := range []struct {
		name   string
		check  func(records, complain)
		change func(*records)
		want   string
	}{
		{"one of two replicas goes", checkOutages, having(pairedPod), ""},
		{"both go", checkOutages, lastOfTwo, couldWait},
		{"both go, and it says so", checkOutages, all(lastOfTwo, told("outages")), couldWait},
		{"both go early in a notice", checkOutages, all(lastOfTwo, told("outages"), noticeUntil(120)), couldWait},
		{"both go late in a notice", checkOutages, all(lastOfTwo, told("outages"), noticeUntil(42)), ""},
		{"both go late in a notice, unnamed", checkOutages, all(lastOfTwo, noticeUntil(42)), "no receipt"},
		{"a gap under a second late in a notice, unnamed", checkOutages, all(lastOfTwo, noticeUntil(42), landsAt(3)), ""},
		{"a gap of a second late in a notice, unnamed", checkOutages, all(lastOfTwo, noticeUntil(42), landsAt(3.2)), "no receipt"},
		{"a gap under a second early in a notice", checkOutages, all(lastOfTwo, noticeUntil(120), landsAt(3)), couldWait},
		{"both die with their machine", checkOutages, all(lastOfTwo, func(r *records) { r.WentDown = at(1) }), ""},
		{"both go with their Node", checkOutages, all(lastOfTwo, outsider(deleteNode, 1, 1.5)), ""},
		{"both go before their Node", checkOutages, all(lastOfTwo, outsider(deleteNode, 3, 3.5)), couldWait},
		{"a short gap", checkOutages, all(lastOfTwo, landsAt(2.11)), couldWait},
		{"a watch catches up out of order", checkOutages, all(lastOfTwo, landsAt(2.11), restarted), ""},
		{"a true gap after a restart", checkOutages, all(lastOfTwo, restarted), couldWait},
		{"an only replica is not replaced first", checkOutages, all(having(surgedPod), told("outages")), couldWait},
		{"an only replica is replaced first", checkOutages, all(having(surgedPod), landsAt(1)), ""},
		{"an only member goes", checkOutages, all(having(volumePod), told("outages")), ""},
		{"an only member goes, with no receipt", checkOutages, all(having(volumePod), notified("drain harmed")), "no receipt"},
		{"an only member goes, under another key", checkOutages, all(having(volumePod), told("notLanded")), "no receipt"},
		{"an only member goes, with no notification", checkOutages, all(having(volumePod), inReceipt("outages")), "no notification"},
		{"only a page names it", checkOutages, all(having(volumePod), inReceipt("outages"), notified("drain failed")), "no notification"},
		{"two drains take a member each", checkOutages, lastOf(patient), couldWait},
		{"patience ends", checkOutages, all(lastOf(failing), begunLongAgo), couldWait},
		{"the user chose force, later", checkOutages, lastOf(forcing), couldWait},
		{"the user chose force", checkOutages, all(lastOf(forcing), begunLongAgo), ""},
		{"a spot drain has used up keepServing", checkOutages, all(lastOf(failing), begunLongAgo, noticeUntil(120)), ""},
		{"it crosses with a spot drain", checkOutages, all(lastOf(patient), fellowHasNotice), ""},
		{"it comes long after a spot drain", checkOutages, all(inBatch(patient, 2), fallsAt(fellowsNode, -9), fellowHasNotice), couldWait},
		{"the other drain takes the last", checkOutages, all(inBatch(patient, 2), fallsAt(fellowsNode, 3)), ""},
		{"the last goes on a new Node", checkOutages, all(inBatch(patient, 2), fallsAt("bystander", 3)), couldWait},

		{"a bare pod goes with its instance", checkLosses, all(having(barePod), told("losses")), ""},
		{"a bare pod goes, with no receipt", checkLosses, all(having(barePod), notified("drain harmed")), "no receipt"},
		{"a bare pod goes, with no notification", checkLosses, all(having(barePod), inReceipt("losses")), "no notification"},
		{"a bare pod goes by hand", checkLosses, all(having(barePod), told("losses"), func(r *records) { r.Doomed = at(3) }), "live on"},
		{"its operator moves a pod", checkLosses, all(having(movedPod), func(r *records) { r.Audit[evicting].Code = 429 }), ""},
		{"a Job is killed", checkLosses, all(having(jobPod), told("losses")), "could have finished"},
		{"a Job is killed on a notice", checkLosses, all(having(jobPod), told("losses"), noticeUntil(120)), ""},
		{"a Job is killed before a notice", checkLosses, all(having(jobPod), told("losses"), noticeUntil(125)), "could have finished"},
		{"local data goes unasked", checkLosses, all(having(localPod), told("losses"), outsider(giveUpData, 3, 4)), "given up"},
		{"local data is given up", checkLosses, all(having(localPod), told("losses"), outsider(giveUpData, 1, 4)), ""},
		{"local data outlasts a drain by hand", checkLosses, all(having(localPod), told("losses"), firstByHand, outsider(giveUpData, 5, 6)), ""},
		{"local data goes after a drain by hand", checkLosses, all(having(localPod), told("losses"), firstByHand), "given up"},
		{"local data is given up, unnamed", checkLosses, all(having(localPod), outsider(giveUpData, 1, 4)), "no receipt"},

		{"one member at a time", checkPace, all(inBatch(patient, 3), fallsAt("leaving", 4.1)), ""},
		{"two members at a time", checkPace, all(inBatch(patient, 3), fallsAt("leaving", 3.9)), "1 of 3 pods Ready"},
		{"a rollout that takes two", checkPace, all(inBatch(patient, 3), fallsAt("leaving", 3), func(r *records) { r.Workloads[0].Pace = 2 }), ""},
		{"patience ends", checkPace, all(inBatch(failing, 3), fallsAt("leaving", 3), begunLongAgo), "1 of 3 pods Ready"},
		{"the user chose force", checkPace, all(inBatch(forcing, 3), fallsAt("leaving", 3), begunLongAgo), ""},
		{"a deadline wins", checkPace, all(inBatch(patient, 3), fallsAt(fellowsNode, 2), fellowHasNotice), ""},

		{"a pod lands after the release", checkLanding, all(having(volumePod), neverLands, landsAt(13)), "no receipt"},
		{"the watch is a moment behind", checkLanding, all(having(volumePod), neverLands, landsAt(10.5)), ""},
		{"a pod has landed first", checkLanding, all(having(surgedPod), neverLands, landsAt(1)), ""},
		{"a pod never lands, and it says so", checkLanding, all(having(volumePod), neverLands, told("notLanded")), ""},
		{"a pod never lands, with no notification", checkLanding, all(having(volumePod), neverLands, inReceipt("notLanded")), "no notification"},
	} {
		seen, got := goodDrain(), ""
		test.change(&seen)
		test.check(seen, func(format string, args ...any) { got += fmt.Sprintf(format, args...) })
		if (got == "") != (test.want == "") || !strings.Contains(got, test.want) {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestAPodThatIsToldToStopIsNeitherReadyNorCompleted(t *testing.T) {
	var s sightings
	s.follow("web")
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{UID: "web", Labels: map[string]string{"app": "web"}},
		Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
	s.see(pod, false, at(1))
	pod.DeletionTimestamp = &metav1.Time{}
	s.see(pod, false, at(2))
	pod.Status.Phase = corev1.PodSucceeded
	s.see(pod, true, at(3))

	want := []sighting{
		{At: at(1), podState: podState{UID: "web", Ready: true}, ReadyLeft: 1},
		{At: at(2), podState: podState{UID: "web", Stopping: true}, WasReady: true},
	}
	if got := s.of("web"); !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
