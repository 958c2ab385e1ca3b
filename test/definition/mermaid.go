package definition

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

var shapes = map[string]string{"Task": `%s["%s"]`, "Choice": `%s{{"%s"}}`, "Wait": `%s(["%s"])`, "Succeed": `%s((("%s")))`}

// Mermaid draws every state, and every edge but the catches. The way of a drain with nothing to wait
// for is thick, and the ways back to the start are dotted.
func (d Definition) Mermaid() string {
	var usual []string
	for name := d.StartAt; name != ""; name = cmp.Or(d.States[name].Next, d.States[name].Default) {
		usual = append(usual, name)
	}
	// Mermaid lays states out in the order in which it meets them.
	names := slices.Clone(usual)
	for _, name := range slices.Sorted(maps.Keys(d.States)) {
		if !slices.Contains(usual, name) {
			names = append(names, name)
		}
	}
	lines, byType := []string{"flowchart TD", "start((Start)) ==> " + idOf(d.StartAt)}, map[string][]string{}
	for _, name := range names {
		state := d.States[name]
		lines = append(lines, fmt.Sprintf(shapes[state.Type], idOf(name), name))
		byType[state.Type] = append(byType[state.Type], idOf(name))
	}
	for _, name := range names {
		for i, edge := range d.States[name].Edges() {
			arrow, label := "-->", edge.Label
			switch {
			case i == 0 && slices.Contains(usual, name):
				arrow = "==>"
			case edge.To == d.StartAt && d.States[name].Type != "Wait":
				// Only a redrive gets past the Task that throws.
				arrow, label = "-.->", cmp.Or(label, "redrive")
			}
			if label != "" {
				arrow += `|"` + label + `"|`
			}
			lines = append(lines, idOf(name)+" "+arrow+" "+idOf(edge.To))
		}
	}
	for _, style := range []struct{ kind, colours string }{{"Task", "fill:#dbeafe,stroke:#1d4ed8"}, {"Choice", "fill:#f3f4f6,stroke:#6b7280"}, {"Wait", "fill:#fef3c7,stroke:#b45309"}} {
		lines = append(lines, "classDef "+style.kind+" "+style.colours+",color:#111", "class "+strings.Join(byType[style.kind], ",")+" "+style.kind)
	}
	return strings.Join(lines, "\n  ") + "\n"
}

func idOf(name string) string { return strings.NewReplacer(" ", "_", "?", "").Replace(name) }
