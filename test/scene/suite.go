package scene

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/cloudformation"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
)

const (
	// parallelScenes replaces go test's default of one test per core: a scene mostly waits. So many keep two cores busy.
	// More would only make each step slower, and the stories with a real deadline have about ten seconds to spare.
	parallelScenes = 12
	// parallelSyntheses is low because a synthesis keeps a core busy for seconds.
	parallelSyntheses = 2
)

// suite is what the scenes of one process share.
var suite struct {
	checkout sandbox.Checkout
	dir      string
	scenes   atomic.Int32
	cluster  *cluster.Cluster
	// ownClusters is the set of all other control planes.
	ownClusters sync.Map
	// templates maps a settings text to a function that synthesizes it once.
	templates sync.Map
	// ahead waits for the syntheses that were started before their scenes.
	ahead sync.WaitGroup
	// aheadTurn takes those one at a time, so that a scene that has begun never queues behind them all.
	aheadTurn sync.Mutex
}

var synthesizing = make(chan struct{}, parallelSyntheses)

// Run runs the tests, takes down what their scenes shared, and returns the exit code.
func Run(m *testing.M) int {
	code, err := run(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return code
}

func run(m *testing.M) (code int, err error) {
	if err := flag.Set("test.parallel", strconv.Itoa(parallelScenes)); err != nil {
		return 0, err
	}
	flag.Parse()
	if suite.checkout, err = sandbox.FindCheckout(); err != nil {
		return 0, err
	}
	if suite.dir, err = os.MkdirTemp("", "scene-"); err != nil {
		return 0, err
	}
	code = m.Run()
	suite.ahead.Wait()
	if suite.cluster != nil {
		err = suite.cluster.Close()
	}
	return code, errors.Join(err, os.RemoveAll(suite.dir))
}

// Checkout is the repository under test.
func Checkout() sandbox.Checkout { return suite.checkout }

var sharedCluster = sync.OnceValues(func() (_ *cluster.Cluster, err error) {
	suite.cluster, err = cluster.Start(context.Background(), Checkout().Kubernetes())
	return suite.cluster, err
})

// synthesizeAhead lets a template be made while its scene still waits for its turn. An error is kept
// for the scene.
func synthesizeAhead(settings string) {
	suite.ahead.Go(func() {
		suite.aheadTurn.Lock()
		defer suite.aheadTurn.Unlock()
		_, _ = synthesized(settings)
	})
}

func synthesized(settings string) (*cloudformation.Template, error) {
	once, _ := suite.templates.LoadOrStore(settings, sync.OnceValues(func() (*cloudformation.Template, error) {
		synthesizing <- struct{}{}
		defer func() { <-synthesizing }()
		dir, err := os.MkdirTemp(suite.dir, "synth-")
		if err != nil {
			return nil, err
		}
		file := filepath.Join(dir, "drainer.yaml")
		if err := os.WriteFile(file, []byte(settings), 0o600); err != nil {
			return nil, err
		}
		return Checkout().SynthByApp(context.Background(), file, filepath.Join(dir, "cdk.out"))
	}))
	return once.(func() (*cloudformation.Template, error))()
}
