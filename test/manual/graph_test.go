package manual

import (
	"strings"
	"testing"

	"github.com/nodedrainer/node-drainer/test/definition"
)

func TestPicturesOfTheStateMachines(t *testing.T) {
	drain, launch, err := definition.Synthesize(t.Context(), checkout(t), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	const opening, closing = "<!-- graph -->\n", "<!-- /graph -->"
	for page, graph := range map[string]definition.Definition{"README.md": drain, "docs/launch-hook.md": launch} {
		before, rest, opened := strings.Cut(read(t, checkout(t).Path(page)), opening)
		_, after, closed := strings.Cut(rest, closing)
		if !opened || !closed {
			t.Fatalf("%s needs the lines %q and %q", page, opening, closing)
		}
		generated(t, page, before+opening+"```mermaid\n"+graph.Mermaid()+"```\n"+closing+after)
	}
}
