// Package statemachine builds the three graphs: states, choices, retries and catches. The shapes of a drain and of a
// campaign are the lists in internal/stage, and what a step does is its function's business.
package statemachine

import (
	"fmt"
	"strings"

	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	sfn "github.com/aws/aws-cdk-go/awscdk/v2/awsstepfunctions"
	"github.com/aws/constructs-go/constructs/v10"

	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

// Functions holds the deployed functions, by their folder under functions/.
type Functions map[string]awslambda.Function

// graph is all that makes a state machine of a list of stages.
type graph struct {
	route         Route
	notifications []stage.Notification
	attention     stage.Stage
	payload       func(stage.Stage) sfn.TaskInput
	// done is the last state's comment.
	done string
}

// build returns the first state. Every stage has the same shape:
//
//	   ┌──────────────── its Wait ◄─┐
//	   ▼                            │
//	its Task ───────────────► its Choice ─► an exit, such as back to the first
//	   │                            │ yes
//	   └─ throws ─► NeedsAttention  ▼
//	                          the next stage
//
// The step names the state that it wants in $.next, and a Wait's length in $.waitSeconds.
func (g graph) build(scope constructs.Construct, functions Functions) sfn.IChainable {
	route := g.route
	// A Task that throws, and not a Fail state, which a redrive would only enter again.
	attention := g.attention
	needsAttention := task(scope, string(attention.Name), attention.Comment, functions[attention.Function], g.payload(attention), nil)
	retryFaults(needsAttention, lambdaFaults...)

	states := map[stage.Name]sfn.IChainable{
		stage.NeedsAttention: needsAttention,
		stage.Done:           succeed(scope, g.done),
	}
	choices := map[stage.Name]sfn.Choice{}
	for _, s := range route.stages {
		step := taskWithin(s.Limit(), scope, string(s.Name), s.Comment, functions[s.Function], g.payload(s), nil)
		neverRetry(step, failure.Names)
		retryFaults(step, sfn.Errors_ALL())
		step.AddCatch(needsAttention, &sfn.CatchProps{ResultPath: new("$.error")})
		states[s.Name], choices[s.Name] = step, choice(scope, s.Question, choiceComment(s, route))
		step.Next(choices[s.Name])
		for _, w := range s.Waits {
			sleep := wait(scope, string(w.Name), w.Comment)
			sleep.Next(step)
			states[w.Name] = sleep
		}
	}
	for _, n := range g.notifications {
		notify := task(scope, string(n.Name), n.Comment, functions["notify"], g.payload(stage.Stage{Name: n.Name}), sfn.JsonPath_DISCARD())
		if n.Retried {
			retryFaults(notify, sfn.Errors_ALL())
		}
		notify.AddCatch(states[n.Then], &sfn.CatchProps{ResultPath: sfn.JsonPath_DISCARD()})
		notify.Next(states[n.Then])
		states[n.Name] = notify
	}
	for _, s := range route.stages {
		for _, rule := range route.rules(s) {
			asked := sfn.Condition_StringEquals(new("$.next"), &rule.answer)
			choices[s.Name].When(asked, states[rule.to], &sfn.ChoiceTransitionOptions{Comment: &rule.when})
		}
		choices[s.Name].Otherwise(states[route.towards(s, s.Next())])
	}
	first := states[route.stages[0].Name]
	needsAttention.Next(first)
	return first
}

func choiceComment(s stage.Stage, route Route) string {
	var answers []string
	for _, branch := range s.Branches() {
		answers = append(answers, fmt.Sprintf("%s for '%s'", route.towards(s, branch.To), branch.When))
	}
	return fmt.Sprintf("Goes on to %s, unless %s asks for %s.", route.towards(s, s.Next()), s.Name, strings.Join(answers, ", or "))
}

func answersOf(s stage.Stage) (answers []string) {
	for _, answer := range s.Answers() {
		answers = append(answers, string(answer))
	}
	return answers
}
