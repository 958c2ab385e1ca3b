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

// Definition is as much of the States Language as the two graphs use.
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

// Synthesize returns the definitions of a stack with the launch hook. dir is for scratch files.
func Synthesize(ctx context.Context, checkout sandbox.Checkout, dir string) (drain, launch Definition, err error) {
	settings := filepath.Join(dir, "drainer.yaml")
	if err := os.WriteFile(settings, []byte("launch: {enabled: true}"), 0o600); err != nil {
		return drain, launch, err
	}
	template, err := checkout.SynthByApp(ctx, settings, filepath.Join(dir, "cdk.out"))
	if err != nil {
		return drain, launch, err
	}
	texts, err := template.Definitions(sandbox.StackName, nil)
	if err != nil {
		return drain, launch, err
	}
	err = errors.Join(json.Unmarshal([]byte(texts[sandbox.StackName]), &drain), json.Unmarshal([]byte(texts[config.LaunchName(sandbox.StackName)]), &launch))
	return drain, launch, err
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
