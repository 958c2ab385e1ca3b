package manual

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nodedrainer/node-drainer/test/sandbox"
)

type definition struct {
	StartAt string
	States  map[string]state
}

type state struct {
	Type, Next, Default string
	Choices             []struct{ Variable, Next string }
	Catch               []struct{ Next string }
}

func TestPictureOfTheStateMachine(t *testing.T) {
	dir := t.TempDir()
	settings := filepath.Join(dir, "drainer.yaml")
	if err := os.WriteFile(settings, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	template, err := checkout(t).SynthByApp(t.Context(), settings, filepath.Join(dir, "cdk.out"))
	if err != nil {
		t.Fatal(err)
	}
	definitions, err := template.Definitions(sandbox.StackName, nil)
	if err != nil {
		t.Fatal(err)
	}
	var drain definition
	if err := json.Unmarshal([]byte(definitions[sandbox.StackName]), &drain); err != nil {
		t.Fatal(err)
	}

	const opening, closing = "<!-- graph -->\n", "<!-- /graph -->"
	before, rest, opened := strings.Cut(read(t, checkout(t).Path("README.md")), opening)
	_, after, closed := strings.Cut(rest, closing)
	if !opened || !closed {
		t.Fatalf("README.md needs the lines %q and %q", opening, closing)
	}
	generated(t, "README.md", before+opening+"```mermaid\n"+drain.mermaid()+"```\n"+closing+after)
}

// steps returns the Tasks that lead where the first one does, in the order of their Choice.
func (d definition) steps() (steps []string) {
	first := d.States[d.StartAt]
	for _, name := range slices.Sorted(maps.Keys(d.States)) {
		for _, choice := range d.States[name].Choices {
			if target := d.States[choice.Next]; target.Type == "Task" && target.Next == first.Next && slices.Equal(target.Catch, first.Catch) {
				steps = append(steps, choice.Next)
			}
		}
	}
	return steps
}

// mermaid draws the steps in one box with one set of arrows, since each has the same three.
func (d definition) mermaid() string {
	steps := d.steps()
	lines := []string{"start((Start))", `subgraph steps ["One step at a time"]`}
	for _, step := range steps {
		lines = append(lines, "  "+step)
	}
	lines = append(lines, "end", "start --> "+d.StartAt)
	add := func(format string, args ...any) {
		if line := fmt.Sprintf(format, args...); !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	boxed := func(name string) string {
		if slices.Contains(steps, name) {
			return "steps"
		}
		return name
	}
	shapes := map[string]string{"Choice": "%[1]s{%[1]s}", "Wait": "%[1]s([%[1]s])", "Succeed": "%[1]s((%[1]s))"}
	// Breadth first, which is the order in which Mermaid lays the states out.
	for seen, i := []string{d.StartAt}, 0; i < len(seen); i++ {
		name, s := seen[i], d.States[seen[i]]
		arrow := func(style, target, drawnAs string) {
			add("%s %s %s", boxed(name), style, drawnAs)
			if !slices.Contains(seen, target) {
				seen = append(seen, target)
			}
		}
		if shape, special := shapes[s.Type]; special {
			add(shape, name)
		}
		for _, choice := range s.Choices {
			arrow("-->|"+strings.TrimPrefix(choice.Variable, "$.")+"|", choice.Next, boxed(choice.Next))
		}
		switch next := cmp.Or(s.Next, s.Default); {
		case next == d.StartAt: // Only a redrive gets past the Task that throws.
			arrow("-.->|redrive|", next, next)
		case s.Default != "":
			arrow("-->|otherwise|", next, boxed(next))
		case next != "":
			arrow("-->", next, boxed(next))
		}
		for _, catch := range s.Catch {
			if catch.Next != s.Next {
				arrow("-.->|error|", catch.Next, boxed(catch.Next))
			}
		}
	}
	return "flowchart LR\n  " + strings.Join(lines, "\n  ") + "\n"
}
