package statemachine

import (
	"slices"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

// route is the list of stages with the user's own steps on its edges.
type route struct {
	stages []stage.Stage
	chains map[config.Point][]stage.Stage
}

func routeOf(settings config.Settings) route {
	r := route{stages: slices.Clone(stage.Drain), chains: map[config.Point][]stage.Stage{}}
	for _, point := range config.Points {
		names, _ := settings.StepOrder(point) // Validate has refused lists that disagree.
		r.chains[point] = stage.ChainAt(point, names)
		r.stages = append(r.stages, r.chains[point]...)
	}
	return r
}

// towards returns the state that comes next when a stage asks for another: that one, or a user's step on the way.
func (r route) towards(from stage.Stage, to stage.Name) stage.Name {
	ahead := r.chains[stage.PointOn(from.Name, to)]
	if chain := r.chains[from.Point]; from.UserStep != "" && to == from.Next() {
		ahead = chain[slices.IndexFunc(chain, func(s stage.Stage) bool { return s.Name == from.Name })+1:]
	}
	if len(ahead) > 0 {
		return ahead[0].Name
	}
	return to
}
