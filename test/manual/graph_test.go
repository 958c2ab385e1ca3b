package manual

import (
	"testing"

	"github.com/nodedrainer/node-drainer/test/definition"
)

func TestPicturesOfTheStateMachines(t *testing.T) {
	all, err := definition.Synthesize(t.Context(), checkout(t), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	generated(t, "docs/graph.svg", all.Drain.SVG())
	generated(t, "docs/launch-graph.svg", all.Launch.SVG())
	generated(t, "docs/campaign-graph.svg", all.Campaign.SVG())
}
