package definition_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/test/definition"
	"github.com/nodedrainer/node-drainer/test/sandbox"
)

var drainGraph, launchGraph, campaignGraph definition.Definition

func TestMain(m *testing.M) {
	if err := synthesize(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func synthesize() error {
	checkout, err := sandbox.FindCheckout()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "definition-")
	if err != nil {
		return err
	}
	all, err := definition.Synthesize(context.Background(), checkout, dir)
	drainGraph, launchGraph, campaignGraph = all.Drain, all.Launch, all.Campaign
	return errors.Join(err, os.RemoveAll(dir))
}

func TestEveryStateExplainsItselfAndNoneIsAHub(t *testing.T) {
	oneSentence := regexp.MustCompile(`^[A-Z]([^.]|\.\w)+\.$`)
	for _, graph := range []definition.Definition{drainGraph, launchGraph, campaignGraph} {
		ways := map[string][]string{}
		for name, state := range graph.States {
			for _, edge := range state.Edges() {
				ways[edge.To] = append(ways[edge.To], name)
			}
		}
		for name, state := range graph.States {
			if !oneSentence.MatchString(state.Comment) {
				t.Errorf("%s has the comment %q", name, state.Comment)
			}
			jumps := 0
			for _, edge := range state.Edges() {
				if graph.States[edge.To].Type != "Wait" {
					jumps++
				}
			}
			switch from := ways[name]; {
			case state.Type == "Choice" && (len(from) != 1 || graph.States[from[0]].Type != "Task" || jumps > 5):
				t.Errorf("the Choice %s follows %v, and has %d exits beside its Waits", name, from, jumps)
			case state.Type == "Wait" && (!strings.HasPrefix(name, "WaitFor") || !slices.Contains(from, graph.States[state.Next].Next)):
				t.Errorf("the Wait %s follows %v, and leads to %s", name, from, state.Next)
			}
		}
	}
}

func TestTheGraphHasEveryEdgeThatAStepMayAskFor(t *testing.T) {
	expectEdges(t, drainGraph, stage.Drain)
	expectEdges(t, campaignGraph, stage.Campaign)
}

func expectEdges(t *testing.T, graph definition.Definition, stages []stage.Stage) {
	for _, s := range stages {
		task := graph.States[string(s.Name)]
		if task.Parameters["stage"] != string(s.Name) || fmt.Sprint(task.Parameters["leadsTo"]) != fmt.Sprint(s.Answers()) || task.Catch[0].Next != string(stage.NeedsAttention) {
			t.Errorf("%s: %+v", s.Name, task)
		}
		for _, name := range slices.Sorted(maps.Keys(graph.States)) {
			if reached := follow(graph.States[task.Next], stage.Name(name)) == name; reached != s.LeadsTo(stage.Name(name)) {
				t.Errorf("from %s, asking for %s leads there: %t", s.Name, name, reached)
			}
		}
	}
}

func follow(choice definition.State, next stage.Name) string {
	for _, rule := range choice.Choices {
		if rule.Variable == "$.next" && rule.StringEquals == string(next) {
			return rule.Next
		}
	}
	return choice.Default
}

func TestThePictureHasEveryStateAndEveryEdge(t *testing.T) {
	picture, edges := drainGraph.SVG(), 0
	for name, state := range drainGraph.States {
		if edges += len(state.Edges()); !strings.Contains(picture, ">"+name+"<") {
			t.Errorf("%s is not drawn", name)
		}
	}
	if drawn := strings.Count(picture, "<path"); drawn != edges {
		t.Errorf("%d arrows for %d edges", drawn, edges)
	}
}
