package definition_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/smithy-go/middleware"
	testingclock "k8s.io/utils/clock/testing"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/fixture"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/step"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// eventsPerState is what AWS writes to a history for a state of each type.
var eventsPerState = map[string]int{"Task": 5, "Choice": 2, "Wait": 2}

// A world says which branch a stage's step asks for, or "" to go on. No step is played: whatever
// the real ones do, they can only choose among the branches of the stage list.
type world func(stage.Stage) stage.Name

// loops returns the branches by which a step can keep a drain with a hook from ending. Complete
// and DeleteNode wait only after errors, which fail the drain within minutes.
func loops(s stage.Stage) (names []stage.Name) {
	position := func(name stage.Name) int {
		return slices.IndexFunc(stage.Drain, func(other stage.Stage) bool { return other.Name == name })
	}
	for _, branch := range s.Branches() {
		to := position(fixture.StepAt(branch.To))
		waits := to == position(s.Name) && stage.NotificationAt(branch.To).Name == ""
		if to >= 0 && to < position(s.Name) || waits && (s.Heartbeats || to == 0) {
			names = append(names, branch.To)
		}
	}
	return names
}

func worlds() map[string]world {
	all := map[string]world{}
	for _, stubborn := range stage.Drain {
		for _, to := range loops(stubborn) {
			if !stubborn.Optional {
				all[fmt.Sprintf("%s always asks for %s", stubborn.Name, to)] = func(s stage.Stage) stage.Name {
					if s.Name == stubborn.Name {
						return to
					}
					return ""
				}
			}
		}
	}
	for seed := range uint64(3) {
		random := rand.New(rand.NewPCG(seed, 0))
		all[fmt.Sprint("random steps with seed ", seed)] = func(s stage.Stage) stage.Name {
			if choices := loops(s); s.Next() == stage.Done || random.IntN(2) == 0 {
				return choices[random.IntN(len(choices))]
			}
			return ""
		}
	}
	return all
}

// walk takes the synthesized graph and the real step runtime to the hook's limit, on a simulated
// clock. It returns the history's length and the longest time between two heartbeats.
func walk(t *testing.T, w world, hookTimeout time.Duration) (events int, longestGap time.Duration) {
	clock, beatAt := testingclock.NewFakeClock(fixture.Start), fixture.Start
	beat := func() { longestGap, beatAt = max(longestGap, clock.Since(beatAt)), clock.Now() }
	env := &lambdaenv.Env{Clock: clock, Log: slog.New(slog.DiscardHandler), AWS: heartbeatsOnly(t, beat)}
	steps := map[stage.Name]step.Work{}
	for _, s := range stage.Drain {
		steps[s.Name] = func(_ context.Context, run *step.Run) (stage.Result, error) {
			if clock.Step(200 * time.Millisecond); s.Name == stage.ResolveNode {
				fixture.Hold(run.Doc, hookTimeout, run.Now())
				beat()
			}
			to := w(s)
			if fixture.StepAt(to) == s.Name {
				return stage.Repeat(run.Now(), "again, at once").Via(to), nil
			}
			return stage.GoTo(to, "onwards"), nil
		}
	}
	d, limit := drain.New(fixture.Request(trigger.Termination)), timing.HookLimit(fixture.Start, hookTimeout)
	for name := drainGraph.StartAt; clock.Now().Before(limit.Add(-timing.HookMargin)) && events <= 25_000; {
		state := drainGraph.States[name]
		events, name = events+eventsPerState[state.Type], state.Next
		switch state.Type {
		case "Task":
			input, err := json.Marshal(d)
			if err == nil {
				s := stage.Named(stage.Name(state.Parameters["stage"].(string)))
				d, err = steps[s.Name].Handle(t.Context(), env, step.Input{Drain: input, Stage: s.Name, LeadsTo: s.Answers(), ExecutionARN: "walk"})
			}
			if err != nil {
				t.Fatal(err)
			}
		case "Choice":
			name = follow(state, d.Next)
		case "Wait":
			clock.Step(time.Duration(d.WaitSeconds) * time.Second)
		default:
			t.Fatalf("the drain ended: %s", d.Summary)
		}
	}
	beat()
	return events, longestGap
}

func heartbeatsOnly(t *testing.T, beat func()) *cloud.Account {
	return answering(t, func(any) any {
		beat()
		return &autoscaling.RecordLifecycleActionHeartbeatOutput{}
	})
}

// answering returns an account whose calls reach no network.
func answering(t *testing.T, output func(input any) any) *cloud.Account {
	answer := middleware.InitializeMiddlewareFunc("answer", func(_ context.Context, in middleware.InitializeInput, _ middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
		return middleware.InitializeOutput{Result: output(in.Parameters)}, middleware.Metadata{}, nil
	})
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	account, err := cloud.Open(t.Context(), awsconfig.WithRegion("us-east-1"), awsconfig.WithCredentialsProvider(aws.AnonymousCredentials{}),
		awsconfig.WithAPIOptions([]func(*middleware.Stack) error{func(stack *middleware.Stack) error { return stack.Initialize.Add(answer, middleware.Before) }}))
	if err != nil {
		t.Fatal(err)
	}
	return account
}

func TestWhateverItsStepsAnswerADrainKeepsItsHookAndFitsTheHistory(t *testing.T) {
	worst, worstCase := 0, ""
	for name, w := range worlds() {
		for _, seconds := range []int{30, 300, 1200, 1728, 7200} {
			timeout, label := time.Duration(seconds)*time.Second, fmt.Sprintf("%s, hook timeout %d s", name, seconds)
			events, gap := walk(t, w, timeout)
			if events >= 20_000 || gap >= timeout*9/10 {
				t.Errorf("%s: %d history events, and up to %s between heartbeats", label, events, gap)
			}
			if events > worst {
				worst, worstCase = events, label
			}
		}
	}
	t.Logf("the longest history has %d events (%s)", worst, worstCase)
}
