package soak

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/test/scene"
)

var (
	drains = flag.Int("drains", 0, "run this many seeds in a row, in place of the fixed ones")
	seed   = flag.Uint64("seed", 0, "run only this seed or, with -drains, start from it")
	atOnce = flag.Int("at-once", 60, "the most drains at a time; fewer run on a busy machine")
)

// fixedSeeds have every trigger and workload between them, a lost hook event, and a real restart.
var fixedSeeds = []uint64{40, 23, 3, 8, 20, 4}

func TestMain(m *testing.M) { os.Exit(scene.Run(m)) }

func seeds() (all []uint64) {
	if *drains == 0 && *seed == 0 {
		return fixedSeeds
	}
	for i := range uint64(max(*drains, 1)) {
		all = append(all, max(*seed, 1)+i)
	}
	return all
}

func TestSoak(t *testing.T) {
	began, total := time.Now(), newSummary()
	all := seeds()
	runAll(len(all), max(*atOnce, 1), func(i int) {
		t.Run(fmt.Sprint("seed=", all[i]), func(t *testing.T) { drainOnce(t, newScenario(all[i]), total) })
	})
	fmt.Print(total.text(len(all), time.Since(began)))
}

func drainOnce(t *testing.T, c scenario, total *summary) {
	r := stage(t, c)
	seen := r.play()
	breaches := broken(seen)
	total.add(c, len(seen.Executions), r.storm.counts(), breaches)
	for name, ways := range breaches {
		t.Errorf("broken: %s\n%s", name, strings.Join(ways, "\n"))
	}
	if t.Failed() || len(seeds()) == 1 {
		t.Logf("again with -seed=%d\nscenario: %+v\nfaults: %v", c.Seed, c, r.storm.counts())
	}
}
