package eviction_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/eviction"
	. "github.com/nodedrainer/node-drainer/internal/fixture"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/serving"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

var web = serving.ID{Kind: serving.Deployment, Namespace: "shop", Name: "web"}

func replica(name string, traits ...Trait) eviction.Pod {
	return Pod(name, append(traits, func(p *eviction.Pod) { p.Workload = web })...)
}

func keeping(workload serving.Workload) eviction.Rules {
	rules := Voluntary()
	rules.Keeps, rules.ReplaceFirst, rules.YieldingSince = true, false, Start
	rules.KeepFor, rules.Workloads = time.Minute, map[serving.ID]serving.Workload{web: workload}
	rules.Cordoned = map[string]serving.Standing{"later": serving.KeepsLonger, "cordoned": serving.Cordoned, "leaving": serving.Leaving}
	return rules
}

func of(replicas int, elsewhere ...serving.Replica) serving.Workload {
	return serving.Workload{Replicas: replicas, Counted: true, Elsewhere: elsewhere, Surge: serving.Surge{Checked: true, Most: 1}}
}

func readyOn(node string) serving.Replica { return serving.Replica{Node: node, ReadySince: After(-60)} }

func detached(p *eviction.Pod) { p.Detached = true }

// fates writes a plan as Verdicts does, with what each pod waits for, and ! for an outage.
func fates(plan eviction.Plan) string {
	var words []string
	for _, d := range plan {
		word := string(d.Verdict)
		switch {
		case d.Detach:
			word = "detach"
		case d.AwaitsTakeover():
			word = string(d.Gate)
		case d.Outage != "" && d.Verdict != eviction.Blocked:
			word += "!"
		}
		words = append(words, d.Pod.Name+":"+word)
	}
	return strings.Join(words, " ")
}

func TestWhenAReplicaMayGo(t *testing.T) {
	type pods = []eviction.Pod
	type rule = func(*eviction.Rules)
	usual, first := func(*eviction.Rules) {}, func(r *eviction.Rules) { r.ReplaceFirst = true }
	one, two, starting := pods{replica("a")}, pods{replica("a"), replica("b")}, serving.Replica{Node: "other", CreatedAt: After(-5)}
	recreate, patient := of(1), of(1, readyOn("other"))
	recreate.Surge.Refusal, patient.MinReady = "its strategy is Recreate", 2*time.Minute
	patientPair, roomy := of(2, readyOn("other")), of(3, readyOn("other"))
	patientPair.MinReady, roomy.MaxUnavailable = 2*time.Minute, 2
	faltered := func(second int) Trait { return func(p *eviction.Pod) { p.Ready, p.FalteredAt = false, After(second) } }
	tied, leftBehind := of(2), of(1, serving.Replica{Node: "leaving", ReadySince: After(-60), Detached: true})
	tied.SharesDisk = true
	final := func(r *eviction.Rules) { r.Force = true }
	late := func(p *eviction.Pod) { p.CreatedAt = Start }
	comesBack := func(r *eviction.Rules) {
		for _, at := range []int{-20, -10} {
			r.Comebacks.Count(replica("c", func(p *eviction.Pod) { p.CreatedAt = After(at - 1) }), eviction.Rules{CordonedAt: r.CordonedAt, Now: After(at)})
		}
	}
	for name, c := range map[string]struct {
		pods     pods
		workload serving.Workload
		rule     rule
		budgets  []eviction.Budget
		want     string
	}{
		"a single replica":             {one, of(1), usual, nil, "a:evict!"},
		"both on the node":             {two, of(2), usual, nil, "a:evict b:replica"},
		"the held one is the last":     {pods{replica("a", Protected), replica("b")}, of(2), usual, nil, "a:blocked b:evict"},
		"the other is not Ready":       {pods{replica("a"), replica("b", Unready)}, of(2), usual, nil, "a:replica b:evict"},
		"the other cannot be made":     {one, of(2), usual, nil, "a:replica"},
		"scaled to zero":               {two, of(0), usual, nil, "a:evict b:evict"},
		"one replica in a rollout":     {one, of(1, starting), usual, nil, "a:replica"},
		"its successor was evicted":    {one, of(1, serving.Replica{Stopping: true, CreatedAt: After(-5)}), usual, nil, "a:replica"},
		"its predecessor stops":        {one, of(1, serving.Replica{Stopping: true}), usual, nil, "a:evict!"},
		"uncounted, and one stops":     {one, serving.Workload{Elsewhere: []serving.Replica{{Stopping: true}}}, usual, nil, "a:replica"},
		"Ready elsewhere":              {two, roomy, usual, nil, "a:evict b:evict"},
		"Ready only just":              {one, of(2, serving.Replica{Node: "other", ReadySince: Start}), usual, nil, "a:replica"},
		"on a node that keeps it":      {one, of(2, readyOn("later")), usual, nil, "a:evict"},
		"on a node that is leaving":    {one, of(2, readyOn("leaving")), func(r *eviction.Rules) { r.TrustsCordoned = true }, nil, "a:replica"},
		"on a cordoned node":           {one, of(2, readyOn("cordoned")), usual, nil, "a:replica"},
		"there, after a while":         {one, of(2, readyOn("cordoned")), func(r *eviction.Rules) { r.TrustsCordoned = true }, nil, "a:evict"},
		"Ready, but not available":     {one, patientPair, usual, nil, "a:replica"},
		"keepServing has run out":      {one, of(2), func(r *eviction.Rules) { r.KeepFor = 0 }, nil, "a:replica"},
		"patience has run out":         {one, of(2), func(r *eviction.Rules) { r.Keeps = false }, nil, "a:evict!"},
		"a standby that opts out":      {pods{replica("a", Annotated("node-drainer/keep-serving", "false"))}, of(2, starting), first, nil, "a:evict!"},
		"the last one falters":         {pods{replica("a", faltered(-10))}, of(2, starting), usual, nil, "a:replica"},
		"and does not recover":         {pods{replica("a", faltered(-120))}, of(2, starting), usual, nil, "a:evict"},
		"one falters, and is not last": {pods{replica("a", faltered(-10))}, of(2, readyOn("other")), usual, nil, "a:evict"},
		"a detached one falters":       {pods{replica("a", detached, faltered(-10))}, of(1, starting), first, nil, "a:replacement"},
		"they share a disk":            {two, tied, first, nil, "a:evict b:evict!"},
		"a failed drain has left one":  {one, leftBehind, first, nil, "a:detach"},
		"in a final drain":             {two, of(2), final, []eviction.Budget{Budget(0)}, "a:delete b:replica"},
		"the cluster is closing":       {two, of(2), func(r *eviction.Rules) { first(r); r.Closing = true }, nil, "a:evict b:evict!"},
		"closing, under a budget":      {one, of(2), func(r *eviction.Rules) { r.Closing = true }, []eviction.Budget{Budget(0)}, "a:blocked"},
		"unread":                       {one, of(1), func(r *eviction.Rules) { first(r); r.Workloads, r.WorkloadsUnread = nil, true }, nil, "a:replica"},
		"a new pod has landed here":    {pods{replica("a"), replica("b", late)}, of(2), usual, nil, "a:replica b:evict"},
		"new pods keep landing here":   {pods{replica("a", detached), replica("b", late)}, of(1), comesBack, nil, "a:evict! b:given-up"},
		"at the deadline":              {two, of(2), func(r *eviction.Rules) { first(r); r.Deadline = After(30) }, nil, "a:evict b:evict!"},
		"a full budget comes first":    {one, of(2), usual, []eviction.Budget{Budget(0)}, "a:blocked"},
		"first":                        {one, of(1), first, nil, "a:detach"},
		"first, by annotation":         {pods{replica("a", Annotated("node-drainer/replace-first", " True"))}, of(1), usual, nil, "a:detach"},
		"first, but opted out":         {pods{replica("a", Annotated("node-drainer/replace-first", "false"))}, of(1), first, nil, "a:evict!"},
		"first, but refused":           {one, recreate, first, nil, "a:evict!"},
		"first, not yet checked":       {one, serving.Workload{Replicas: 1, Counted: true}, first, nil, "a:replacement"},
		"first, and not needed":        {one, of(2, readyOn("other")), first, nil, "a:evict"},
		"first, and one is coming":     {two, of(2), first, nil, "a:evict b:replica"},
		"first, and the other hangs":   {one, of(2, serving.Replica{Node: "other", CreatedAt: After(-900)}), first, nil, "a:detach"},
		"first, and the other fails":   {one, of(2, serving.Replica{Node: "other", Crashing: true}), first, nil, "a:detach"},
		"first, within maxSurge":       {two, of(3, readyOn("other")), first, []eviction.Budget{Budget(0)}, "a:detach b:replacement"},
		"first, but it is not Ready":   {pods{replica("a", Unready)}, of(1), first, nil, "a:evict"},
		"detached":                     {pods{replica("a", detached)}, of(1, starting), usual, nil, "a:replacement"},
		"detached, and replaced":       {pods{replica("a", detached)}, of(1, readyOn("other")), usual, nil, "a:evict"},
		"detached, beside an old one":  {pods{replica("a", detached)}, of(2, readyOn("other"), starting), usual, []eviction.Budget{Budget(0)}, "a:replacement"},
		"replaced on a cordoned node":  {pods{replica("a", detached)}, of(1, readyOn("cordoned")), usual, nil, "a:replacement"},
		"that has kept it a while":     {pods{replica("a", detached)}, of(1, readyOn("cordoned")), func(r *eviction.Rules) { r.TrustsCordoned = true }, nil, "a:evict"},
		"detached, not yet available":  {pods{replica("a", detached)}, patient, usual, nil, "a:replacement"},
	} {
		rules := keeping(c.workload)
		c.rule(&rules)
		if got := fates(eviction.Decide(c.pods, c.budgets, rules)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAReplicaCountsOnlyIfItGetsThePodsRequests(t *testing.T) {
	service := func(role string) serving.Service {
		return serving.Service{Namespace: "shop", Name: role, Selector: map[string]string{"role": role}}
	}
	as := func(role, controller string) Trait {
		return func(p *eviction.Pod) { p.Labels["role"], p.OwnerUID = role, controller }
	}
	elsewhere := func(role, controller string) []serving.Replica {
		return []serving.Replica{{Node: "other", ReadySince: After(-60), Controller: controller, Labels: map[string]string{"role": role}}}
	}
	active, both := as("active", "blue"), []serving.Service{service("active"), service("preview")}
	for name, c := range map[string]struct {
		pods      []eviction.Pod
		elsewhere []serving.Replica
		services  []serving.Service
		want      string
	}{
		"a preview":                   {[]eviction.Pod{replica("a", active), replica("b", active)}, elsewhere("preview", "green"), both, "a:evict b:replica"},
		"no second will come":         {[]eviction.Pod{replica("a", active)}, elsewhere("preview", "green"), both, "a:evict!"},
		"both revisions here":         {[]eviction.Pod{replica("a", active), replica("b", as("preview", "green"))}, nil, both, "a:evict! b:evict!"},
		"a revision behind the same":  {[]eviction.Pod{replica("a", active)}, elsewhere("active", "green"), both, "a:evict"},
		"no Service tells them apart": {[]eviction.Pod{replica("a", active)}, elsewhere("preview", "green"), []serving.Service{}, "a:evict"},
		"a primary and its standby":   {[]eviction.Pod{replica("a", active)}, elsewhere("preview", "blue"), both, "a:evict"},
		"the Services are not read":   {[]eviction.Pod{replica("a", active)}, elsewhere("active", "green"), nil, "a:replica"},
	} {
		workload := of(2, c.elsewhere...)
		workload.Services = c.services
		if got := fates(eviction.Decide(c.pods, nil, keeping(workload))); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

// Nodes are cordoned, drains decide, evictions land and replacements start, in any order. A decision
// rests on one look, and its eviction may land long after.
func TestDrainsThatRunAtOnceNeverTakeTheLastReplicaAndAllFinish(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		nodeOf, since := map[string]string{}, map[string]time.Time{}
		nodes, replicas := []string{"a", "b", "c", "d"}, 2+random.IntN(3)
		for i := range replicas {
			nodeOf[fmt.Sprint("pod", i)] = nodes[random.IntN(len(nodes))]
		}
		// All drains of a run are equally hurried. One that is more so first gives the others time to learn of that.
		claims := []marks.Claim{{Trigger: []trigger.Trigger{trigger.Termination, trigger.Final, trigger.Spot}[seed%3]}}
		marked := func(node string) serving.Node {
			return serving.Node{Name: node, Marks: marks.Record{KeepsServingSince: since[node], Claims: claims}}
		}
		var inFlight []string
		starting := 0
		look := func(node string) {
			var here []eviction.Pod
			workload := serving.Workload{Replicas: replicas, Counted: true}
			for name, on := range nodeOf {
				if on == node {
					here = append(here, replica(name))
				} else {
					workload.Elsewhere = append(workload.Elsewhere, serving.Replica{Node: on, ReadySince: After(-60)})
				}
			}
			workload.MaxUnavailable = replicas
			rules := keeping(workload)
			rules.TrustsCordoned = true
			for other := range since {
				rules.Cordoned[other] = serving.StandingOf(marked(other), marked(node))
			}
			for _, d := range eviction.Decide(here, nil, rules).With(eviction.Evict) {
				inFlight = append(inFlight, d.Pod.Name)
			}
		}
		for turn := range 400 {
			switch node := nodes[random.IntN(len(nodes))]; random.IntN(4) {
			case 0:
				if since[node].IsZero() {
					since[node] = After(turn)
				}
			case 1:
				if !since[node].IsZero() {
					look(node)
				}
			case 2:
				if len(inFlight) > 0 {
					name := inFlight[random.IntN(len(inFlight))]
					inFlight = slices.DeleteFunc(inFlight, func(other string) bool { return other == name })
					delete(nodeOf, name)
					starting++
				}
			case 3:
				if !since[node].IsZero() {
					node = "spare"
				}
				if starting > 0 && random.IntN(3) == 0 {
					nodeOf[fmt.Sprint("new", turn)], starting = node, starting-1
				}
			}
			if len(nodeOf) == 0 {
				t.Fatalf("seed %d: no replica is Ready at turn %d", seed, turn)
			}
		}
		for name, node := range nodeOf {
			if node != "spare" {
				t.Errorf("seed %d: %s is still on %s", seed, name, node)
			}
		}
	}
}

func TestALastReplicaThatMustGoSaysThatTheDrainCouldNotWait(t *testing.T) {
	rules := keeping(of(2))
	rules.Keeps = false
	plan := eviction.Decide([]eviction.Pod{replica("a")}, nil, rules)
	if got := plan[0].Outage; got != "the drain could wait no longer for another replica" {
		t.Errorf("the outage is explained by %q", got)
	}
}
