package definition

import (
	"fmt"
	"strings"
)

var (
	shapes  = map[string]string{"Task": `%s["%s"]`, "Choice": `%s{{"%s"}}`, "Wait": `%s(["%s"])`, "Succeed": `%s((("%s")))`}
	colours = []string{
		"Task fill:#dbeafe,stroke:#1d4ed8,color:#111", "Choice fill:#f3f4f6,stroke:#6b7280,color:#111", "Wait fill:#fef3c7,stroke:#b45309,color:#111",
		"Succeed fill:#dcfce7,stroke:#15803d,color:#111", "Jump fill:none,stroke:none",
	}
)

// Mermaid draws every state, and every edge but the catches. Each Task on the usual way has a row,
// with its Choice and the states that it alone leads to. An edge to another row ends in that
// state's name: drawn as lines, so many long edges bury the way that most drains take.
func (d Definition) Mermaid() string {
	p := &picture{Definition: d, rowOf: map[string]string{}}
	var rows []string
	for name := d.StartAt; name != ""; name = p.after(name) {
		rows, p.rowOf[name] = append(rows, name), name
	}
	p.add(`%%%%{init: {"flowchart": {"nodeSpacing": 8, "rankSpacing": 28, "padding": 6}}}%%%%`)
	p.add("flowchart TD")
	for i, row := range rows {
		id := "row_" + idOf(row)
		p.add(`  subgraph %s [" "]`, id)
		p.add("    direction LR")
		p.draw(row, row)
		p.add("  end")
		p.add("  style %s fill:none,stroke:#9ca3af", id)
		if i > 0 {
			p.add("  row_%s ==>%s %s", idOf(rows[i-1]), label(p.onwards(rows[i-1]).Label), id)
		}
	}
	for _, colour := range colours {
		p.add("  classDef %s", colour)
	}
	return p.text.String()
}

type picture struct {
	Definition
	text strings.Builder
	// rowOf holds the row in which each state is drawn.
	rowOf map[string]string
	jumps int
}

func (p *picture) add(format string, args ...any) { fmt.Fprintf(&p.text, format+"\n", args...) }

// onwards returns the edge from a row to the next.
func (p *picture) onwards(row string) Edge {
	state := p.States[row]
	if choice := p.States[state.Next]; choice.Type == "Choice" {
		return choice.Edges()[0]
	}
	return Edge{To: state.Next}
}

func (p *picture) after(row string) string { return p.onwards(row).To }

// draw writes a state, its edges, and the states behind them that have no row yet.
func (p *picture) draw(name, row string) {
	state := p.States[name]
	p.rowOf[name] = row
	p.add("    "+shapes[state.Type]+":::%s", idOf(name), name, state.Type)
	for i, edge := range state.Edges() {
		if state.Type == "Task" && edge.To == p.StartAt {
			edge.Label = "redrive" // Nothing else gets past the Task that throws.
		}
		switch at := p.rowOf[edge.To]; {
		case i == 0 && edge == p.onwards(row) && (name == row || name == p.States[row].Next):
		case at == "" || at == row:
			if at == "" {
				p.draw(edge.To, row)
			}
			p.add("    %s -->%s %s", idOf(name), label(edge.Label), idOf(edge.To))
		default:
			p.jumps++
			p.add(`    %s -.->%s jump%d["to %s"]:::Jump`, idOf(name), label(edge.Label), p.jumps, edge.To)
		}
	}
}

func label(text string) string {
	if text == "" {
		return ""
	}
	return `|"` + text + `"|`
}

func idOf(name string) string { return strings.NewReplacer(" ", "_", "?", "").Replace(name) }
