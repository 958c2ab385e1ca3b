package landing_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/fixture"
	. "github.com/nodedrainer/node-drainer/internal/landing"
)

// In every case the pods left "old" at second 0 and were gone by second 10, and the look is at second 60.
var look = Look{Node: "old", EmptiedAt: fixture.After(10), At: fixture.After(60)}

func moved(up, down int) Move {
	return Move{Kind: "Deployment", Namespace: "shop", Name: "web", ReplicaSet: "web-1", Up: up, Down: down, Begun: true, Since: fixture.Start}
}

func starting(madeAt int, changes ...func(*Pod)) Pod {
	pod := Pod{Name: "new", Node: "other", Owner: "web-1", CreatedAt: fixture.After(madeAt), Status: "is not Ready yet"}
	for _, change := range changes {
		change(&pod)
	}
	return pod
}

func ready(madeAt, readyAt int, changes ...func(*Pod)) Pod {
	pod := starting(madeAt, changes...)
	pod.ReadySince = fixture.After(readyAt)
	return pod
}

func crashing(p *Pod)     { p.Status, p.Failing = "is in CrashLoopBackOff", true }
func here(p *Pod)         { p.Node = "old" }
func stopping(p *Pod)     { p.Stopping = true }
func nextRevision(p *Pod) { p.Owner = "web-2" }

func wanting(replicas int, pods ...Pod) Workload {
	w := Workload{Replicas: replicas, Counted: true, Missing: replicas, Pods: pods}
	for _, pod := range pods {
		if !pod.Stopping {
			w.Missing = max(w.Missing-1, 0)
		}
	}
	return w
}

func refusedAt(second int, w Workload) Workload {
	w.Refusal, w.RefusedAt = "exceeded quota", fixture.After(second)
	return w
}

func TestAMoveHasLandedWhenItsOwnPodsAreMadeUpFor(t *testing.T) {
	old, member := ready(-900, -890), moved(1, 0)
	member.Kind, member.Name, member.ReplicaSet = "StatefulSet", "web-1", ""
	slow := wanting(1, ready(1, 50))
	slow.MinReady = 30 * time.Second
	for name, c := range map[string]struct {
		move     Move
		workload Workload
		want     State
		why      string
	}{
		"the new pod is Ready":                {moved(1, 0), wanting(2, old, ready(1, 5)), Landed, ""},
		"it is starting":                      {moved(1, 0), wanting(2, old, starting(1)), Starting, "pod new is not Ready yet"},
		"it crashes":                          {moved(2, 0), wanting(2, starting(1), starting(1, crashing)), Failing, "CrashLoopBackOff"},
		"it is Ready between crashes":         {moved(1, 0), wanting(1, ready(1, 58, func(p *Pod) { p.Restarted = true })), Settling, "only just"},
		"it is within minReadySeconds":        {moved(1, 0), slow, Settling, "only just"},
		"one of two is back":                  {moved(2, 0), wanting(2, ready(1, 5)), Starting, "no new pod"},
		"the workload is deleted":             {moved(2, 0), wanting(0), Landed, ""},
		"it was scaled down":                  {moved(2, 0), wanting(2, old, starting(-900, crashing)), Landed, ""},
		"a replica elsewhere was down before": {moved(1, 0), wanting(2, starting(-900, crashing), ready(1, 5)), Landed, ""},
		"a replica here was down before":      {moved(1, 1), wanting(2, starting(1, crashing), ready(1, 5)), Landed, ""},
		"a later drain moves another":         {moved(1, 0), wanting(2, ready(1, 5), starting(40)), Landed, ""},
		"a later drain moves ours again":      {moved(1, 0), wanting(1, starting(40)), Starting, "pod new"},
		"two drains share one Ready pod":      {moved(1, 0), wanting(2, ready(1, 5), starting(2, crashing)), Failing, "CrashLoopBackOff"},
		"a bad rollout is under way":          {moved(1, 0), wanting(2, ready(1, 5), starting(2, crashing, nextRevision)), Landed, ""},
		"a quota is full":                     {moved(1, 0), refusedAt(1, wanting(2, old)), Failing, "exceeded quota"},
		"two drains share a quota's last pod": {moved(1, 0), refusedAt(1, wanting(2, ready(1, 5))), Failing, "exceeded quota"},
		"the quota was short before":          {moved(1, 0), refusedAt(-900, wanting(2, ready(1, 5))), Landed, ""},
		"the new pod is back on the node":     {moved(1, 0), wanting(1, ready(1, 5, here)), Stranded, "back on the drained node"},
		"it is pinned to the node":            {moved(1, 0), wanting(1, starting(1, func(p *Pod) { p.Pinned = true })), Stranded, "only on the drained"},
		"a spread counts the node":            {moved(1, 0), wanting(1, starting(1, func(p *Pod) { p.Skewed = true })), Held, "topology spread"},
		"the old pod keeps the name":          {member, wanting(1, starting(-900, here, stopping)), Held, "still terminating"},
		"an operator makes no new pod":        {member, Workload{}, Landed, ""},
		"an operator's new pod is starting":   {member, Workload{Pods: []Pod{starting(12)}}, Starting, "pod new"},
	} {
		if got := c.move.Judge(c.workload, look); got.State != c.want || !strings.Contains(got.Why, c.why) {
			t.Errorf("%s: got %d with %q, want %d with %q", name, got.State, got.Why, c.want, c.why)
		}
	}
}

func TestPodsMadeLongAfterAMoveAreNotItsOwnHoweverLateTheNodeIsEmpty(t *testing.T) {
	var p Progress
	rules, pod := fixture.Voluntary(), fixture.Pod("a", fixture.StoppingSince(fixture.Start))
	pod.Workload, pod.OwnerKind, pod.OwnerName = moved(1, 0).ID(), "ReplicaSet", "web-1"
	pod.Evicted, pod.StopBy = true, fixture.After(30)
	p.See(eviction.Decide([]eviction.Pod{pod}, nil, rules), rules)
	late := Look{Node: "old", EmptiedAt: fixture.After(3600), At: fixture.After(3600)}
	for madeAt, want := range map[int]State{31: Failing, 600: Landed} {
		if got := p.Moves[0].Judge(wanting(2, ready(1, 5), starting(madeAt, crashing)), late); got.State != want {
			t.Errorf("with a pod made at %d s: got %+v, want %d", madeAt, got, want)
		}
	}
}

func TestAnOperatorGetsAMomentToMakeItsPodAgain(t *testing.T) {
	soon := look
	soon.At = fixture.After(20)
	if got := moved(1, 0).Judge(Workload{}, soon); got.State != Starting {
		t.Errorf("got %+v", got)
	}
}

func TestAPodWaitsForItsVolumeInVainOnlyOnceTheDrainHas(t *testing.T) {
	w, stuck := wanting(1, starting(1, func(p *Pod) { p.AwaitsVolume = true })), look
	stuck.VolumesStuck = true
	if free, held := moved(1, 0).Judge(w, look), moved(1, 0).Judge(w, stuck); free.State != Starting || held.State != Held {
		t.Errorf("got %+v, and with a stuck volume %+v", free, held)
	}
}

// Several drains move pods of one workload in turn or together, and some of the new pods fail.
func TestOfDrainsThatShareAWorkloadOneNamesEachFailureAndNoneInventsOne(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		pods := []Pod{starting(-900, crashing), ready(-900, -890)}[random.IntN(3):]
		var moves []Move
		var failed []bool
		for range 1 + random.IntN(4) {
			move, at, fails := moved(1+random.IntN(3), 0), random.IntN(100), random.IntN(4) == 0
			move.Since = fixture.After(at)
			for i := range move.Up {
				pods = append(pods, ready(at+1, at+5))
				if fails && i == 0 {
					pods[len(pods)-1] = starting(at+1, crashing)
				}
			}
			moves, failed = append(moves, move), append(failed, fails)
		}
		anyFailed, anyNamed := false, false
		for i, move := range moves {
			got := move.Judge(wanting(len(pods), pods...), Look{Node: "old", EmptiedAt: move.Since.Add(5 * time.Second), At: fixture.After(200)})
			if failed[i] && got.State != Failing {
				t.Fatalf("seed %d: the drain whose pod crashes finds %+v", seed, got)
			}
			anyFailed, anyNamed = anyFailed || failed[i], anyNamed || got.State != Landed
		}
		if anyFailed != anyNamed {
			t.Fatalf("seed %d: every new pod is Ready, and a drain still waits", seed)
		}
	}
}

func TestAnOutageIsWhatTheLookShows(t *testing.T) {
	stopped, probed, kept := moved(1, 0), moved(1, 0), moved(1, 0)
	stopped.StoppedAt, probed.StoppedAt, probed.Probed, kept.Here = fixture.Start, fixture.Start, true, 1
	counted := probed
	counted.Counted = true
	asked := stopped
	asked.StoppedAt = fixture.Start.Add(400 * time.Millisecond)
	second, stale, inTurn, look := stopped, moved(1, 0), moved(2, 0), look
	second.StoppedAt, stale.Since, inTurn.StoppedAt = fixture.Start.Add(1900*time.Millisecond), fixture.After(9), fixture.After(5)
	look.CordonedAt = fixture.After(-3)
	for name, c := range map[string]struct {
		move     Move
		workload Workload
		want     bool
	}{
		"another drain had evicted it first":         {second, wanting(1, ready(0, 0)), true},
		"a stale cache showed it for too long":       {stale, wanting(1, ready(0, 0)), true},
		"the second of two is not made yet":          {inTurn, wanting(2, ready(0, 3)), false},
		"another replica serves":                     {stopped, wanting(2, ready(-900, -890), starting(1)), false},
		"another drain has taken the other":          {stopped, wanting(2, starting(-900, stopping), starting(1)), true},
		"the cache still shows our pod":              {stopped, wanting(1, ready(-900, -890, here)), true},
		"a pod stays on the node":                    {kept, wanting(2, starting(1)), false},
		"its only pod left unseen":                   {moved(1, 0), wanting(1, ready(1, 1)), true},
		"two left unseen, in turn":                   {moved(2, 0), wanting(2, ready(1, 3), ready(3, 6)), false},
		"two left unseen, together":                  {moved(2, 0), wanting(2, ready(1, 3), ready(1, 6)), true},
		"it wants no pods":                           {stopped, wanting(0), false},
		"its only pod is back already":               {stopped, wanting(1, ready(0, 3)), true},
		"its only pod is back within the second":     {stopped, wanting(1, ready(0, 0)), true},
		"and the eviction got no answer":             {asked, wanting(1, ready(0, 0)), true},
		"its only pod was replaced first":            {stopped, wanting(1, ready(-5, -1)), false},
		"that replacement has been moved since":      {counted, wanting(1, ready(20, 25)), false},
		"the first look failed":                      {probed, wanting(1, ready(0, 3)), true},
		"the replica that bridged it has been moved": {stopped, wanting(2, ready(0, 3), ready(4, 8)), false},
	} {
		if got, known := c.move.Outage(c.workload, look); (got != "") != c.want || !known {
			t.Errorf("%s: got %q, known: %t", name, got, known)
		}
	}
	surging := moved(1, 0)
	surging.Surges = true
	if got, known := surging.Outage(wanting(1, ready(1, 3)), look); got != "" || known {
		t.Errorf("for a pod that left unseen, and may have been replaced first: got %q, known: %t", got, known)
	}
}
