// Package definition reads the state machines that a synthesis has produced, and draws them.
package definition

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/test/sandbox"
)

// Definition is as much of the States Language as the graphs use.
type Definition struct {
	StartAt string
	States  map[string]State
}

// State is one state of any type.
type State struct {
	Type, Comment, Next, Default string
	Choices                      []Rule
	Catch                        []struct{ Next string }
	Parameters                   map[string]any
}

// Rule is one branch of a Choice.
type Rule struct{ Variable, StringEquals, Next, Comment string }

// Graphs holds a stack's definitions.
type Graphs struct{ Drain, Launch, Campaign Definition }

// Synthesize returns those of a stack with the launch hook. dir is for scratch files.
func Synthesize(ctx context.Context, checkout sandbox.Checkout, dir string) (all Graphs, err error) {
	settings := filepath.Join(dir, "drainer.yaml")
	if err := os.WriteFile(settings, []byte("launch: {enabled: true}"), 0o600); err != nil {
		return all, err
	}
	template, err := checkout.SynthByApp(ctx, settings, filepath.Join(dir, "cdk.out"))
	if err != nil {
		return all, err
	}
	texts, err := template.Definitions(sandbox.StackName, nil)
	if err != nil {
		return all, err
	}
	for name, graph := range map[string]*Definition{
		sandbox.StackName: &all.Drain, config.LaunchName(sandbox.StackName): &all.Launch, config.CampaignName(sandbox.StackName): &all.Campaign,
	} {
		err = errors.Join(err, json.Unmarshal([]byte(texts[name]), graph))
	}
	return all, err
}

// Edge is a transition other than a Catch.
type Edge struct{ To, Label string }

// Edges returns a state's transitions, the usual one first.
func (s State) Edges() []Edge {
	var edges []Edge
	if s.Next != "" {
		edges = append(edges, Edge{To: s.Next})
	}
	if s.Default != "" {
		edges = append(edges, Edge{s.Default, "yes"})
	}
	for _, rule := range s.Choices {
		edges = append(edges, Edge{rule.Next, rule.Comment})
	}
	return edges
}
