package soak

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/scene"
)

var (
	drains   = flag.Int("drains", 0, "run this many seeds in a row, in place of the fixed ones")
	seed     = flag.Uint64("seed", 0, "run only this seed or, with -drains, start from it")
	atOnce   = flag.Int("at-once", 70, "the most drains at a time; drain.maxConcurrent is a fifth of that, and at least 4")
	noVerify = flag.Bool("without-verify", false, "deploy a verify function that reads nothing, to see the soak fail")
	stories  = flag.Int("stories", 5, "tell the story of this many drains: those that broke a promise, and with -v then the slowest")
)

// fixedSeeds have every trigger, group, image, policy, kind of pod and deed between them.
var fixedSeeds = []uint64{29, 38, 47, 113, 265, 394, 426, 467, 687, 742, 747}

func TestMain(m *testing.M) { os.Exit(scene.Run(m)) }

func planned() plan {
	p := plan{AtOnce: max(*atOnce, 1), WithoutVerify: *noVerify, Brief: *drains == 0 && *seed == 0}
	seeds := fixedSeeds
	if !p.Brief {
		seeds = seedsFrom(max(*seed, 1), max(*drains, 1))
	}
	p.Scenarios = scenariosOf(seeds)
	return p
}

func TestSoak(t *testing.T) {
	w := newWorld(t, planned())
	all := w.soak()
	verdicts := judge(all)
	for _, seed := range slices.Sorted(maps.Keys(verdicts)) {
		for name, ways := range verdicts[seed] {
			t.Errorf("seed %d broke %q:\n%s", seed, name, strings.Join(ways[:min(len(ways), 5)], "\n"))
		}
	}
	told := slices.Clone(all.Drains)
	slices.SortFunc(told, func(a, b records) int {
		return cmp.Or(cmp.Compare(len(verdicts[b.Seed]), len(verdicts[a.Seed])), cmp.Compare(b.took(), a.took()))
	})
	for _, r := range told[:min(max(*stories, 0), len(told))] {
		if verdicts[r.Seed] != nil || testing.Verbose() && !t.Failed() {
			t.Log(r.story())
		}
		if verdicts[r.Seed] != nil {
			// The drains of a batch share their workloads, so the cause is often in a fellow's story.
			for _, fellow := range r.Fellows {
				t.Log(fellow.story())
			}
		}
	}
	fmt.Print(w.tally.summarize(all, verdicts))
}

// Each outsider comes after every step but Verify has had its look.
func TestSoakFailsWithoutVerify(t *testing.T) {
	p := plan{AtOnce: 4, Calm: true, Brief: true, WithoutVerify: true}
	cases := []struct {
		deed        deed
		group, want string
	}{
		{startLatePod, sandbox.GroupName, "with pod late-drain1-1 still on the node"},
		{registerTarget, classicGroup, "still registered in " + classicBalancer},
		{uncordon, sandbox.GroupName, "with its Node schedulable"},
	}
	for i, c := range cases {
		p.Scenarios = append(p.Scenarios, scenario{
			Seed: uint64(i + 1), Triggers: []cause{scaleIn}, Group: c.group, Pods: []podKind{barePod}, Exit: time.Second,
			Acts: []act{{Deed: c.deed, Stage: stage.Verify}},
		})
	}
	all := newWorld(t, p).soak()
	verdicts := judge(all)
	for i, r := range all.Drains {
		if got := strings.Join(verdicts[r.Seed][releasedDrained], "\n"); !strings.Contains(got, cases[i].want) {
			t.Errorf("the soak did not say %q, only:\n%s\n%s", cases[i].want, got, r.story())
		}
	}
}
