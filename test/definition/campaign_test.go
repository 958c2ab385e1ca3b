package definition_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sfn"
	testingclock "k8s.io/utils/clock/testing"

	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/campaignstep"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/landing"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

const (
	fleetSize   = 500
	podsPerNode = 110
	// Each of a node's drain and its reboot takes phaseTime.
	phaseTime = 3 * time.Minute
)

var weekNights = config.Windows{{Days: []string{"Mon", "Tue", "Wed", "Thu"}, From: "22:00", To: "05:00"}}

// fleet stands in for the steps of a reboot. It keeps the document by the campaign's own rules, and reads no cluster.
type fleet struct {
	startedAt map[string][]time.Time
	// impatient has each wait last a second, which is the worst that a step could ask for.
	impatient bool
}

func (f *fleet) steps() campaignstep.Steps {
	steps := campaignstep.Steps{}
	for _, s := range stage.Campaign {
		steps[s.Name] = func(_ context.Context, run *campaignstep.Run) (stage.Result, error) {
			return f.step(s.Name, run.Doc, run.Now()), nil
		}
	}
	return steps
}

func (f *fleet) step(name stage.Name, d *campaign.Document, now time.Time) stage.Result {
	switch name {
	case stage.Plan:
		return f.plan(d, now)
	case stage.Gate:
		if opens := campaign.OpensAt(weekNights, now); opens.After(now) {
			return stage.Repeat(timing.Earliest(opens, now.Add(time.Hour)), "closed").Via(stage.WaitForDrainWindow)
		}
	case stage.StartBatch:
		for i := range d.Batch.Members {
			f.start(d, &d.Batch.Members[i], now)
		}
	case stage.CheckBatch:
		return f.check(d, now)
	case stage.Finish:
		for i := range d.Batch.Members {
			d.Batch.Members[i].Enter(campaign.Rebooting, now)
		}
	case stage.Soak:
		if d.EndBatch(); !d.Finished() {
			return stage.GoTo(stage.Plan, "next")
		}
	}
	return stage.GoOn("on")
}

func (f *fleet) plan(d *campaign.Document, now time.Time) stage.Result {
	if d.Cluster == "" {
		var ids []string
		for i := range fleetSize {
			ids = append(ids, fmt.Sprintf("i-%017x", i))
		}
		d.Begin("prod", ids, nil)
	}
	if d.Watch.Open() {
		return stage.GoTo(stage.CheckBatch, "under way")
	}
	var candidates []campaign.Candidate
	for _, id := range d.Left {
		member := campaign.Member{InstanceID: id, Node: id + ".ap-southeast-2.compute.internal", Group: strings.Repeat("g", 60)}
		candidates = append(candidates, campaign.Candidate{Member: member, Zone: fmt.Sprint(id[len(id)-1] % 3)})
	}
	d.Batch = campaign.Pick(candidates, d.Request.BatchSize(d.Tally.Done, d.Total()), func(string) time.Time { return now })
	return stage.GoOn("picked")
}

// start gives every pod a workload of its own, and every drain some harm to tell of.
func (f *fleet) start(d *campaign.Document, m *campaign.Member, now time.Time) {
	f.startedAt[m.InstanceID] = append(f.startedAt[m.InstanceID], now)
	m.Enter(campaign.Draining, now)
	m.Drain, m.UID, m.BootID = strings.Repeat("d", 80), strings.Repeat("u", 36), strings.Repeat("b", 36)
	d.Watch.Since = now
	var moves []landing.Move
	for i := range podsPerNode {
		name := fmt.Sprint("a-workload-of-", m.InstanceID, "-", i)
		moves = append(moves, landing.Move{Kind: "Deployment", Namespace: "a-namespace", Name: name, ReplicaSet: name + "-9b99c7c84", Up: 1, Since: now})
	}
	if len(d.Watch.Moves) < 2*podsPerNode {
		d.Watch.Add(moves)
	}
	d.Tally.Add(drain.Receipt{Node: m.Node, Evicted: podsPerNode, Losses: []string{strings.Repeat("x", 400)}})
}

func (f *fleet) check(d *campaign.Document, now time.Time) stage.Result {
	if len(d.Batch.Members) == 0 {
		return stage.GoOn("done")
	}
	switch first := d.Batch.Members[0]; {
	case now.Sub(first.Since) < phaseTime && f.impatient:
		return stage.Repeat(now, "waiting")
	case now.Sub(first.Since) < phaseTime:
		return stage.Repeat(d.PollAt(15*time.Second, now), "waiting")
	case first.Phase == campaign.Draining:
		return stage.GoTo(stage.Finish, "drained")
	}
	for _, m := range d.Batch.Members {
		d.Done(m.InstanceID)
	}
	d.Batch.Members = nil
	return stage.GoOn("done")
}

type campaignWalk struct {
	executions, mostEvents, largestState int
	took                                 time.Duration
}

// walk takes the synthesized graph and the real step runtime, with its hand-overs, to the campaign's end on a simulated clock.
func (f *fleet) walk(t *testing.T, input string, start time.Time) (w campaignWalk) {
	clock, name, text := testingclock.NewFakeClock(start), "monthly", []byte(input)
	env := &lambdaenv.Env{Clock: clock, Log: slog.New(slog.DiscardHandler), AWS: answering(t, func(input any) any {
		switch input := input.(type) {
		case *sfn.StartExecutionInput:
			name, text = *input.Name, []byte(*input.Input)
			return &sfn.StartExecutionOutput{}
		case *sfn.StopExecutionInput:
			return &sfn.StopExecutionOutput{}
		default:
			return &sfn.DescribeExecutionOutput{}
		}
	})}
	env.Deployment.Campaigns.Allow = []config.Right{config.MayReboot}
	d, events, steps := &campaign.Document{}, 0, f.steps()
	for at := campaignGraph.StartAt; at != ""; {
		state := campaignGraph.States[at]
		events += eventsPerState[state.Type]
		w.mostEvents, w.largestState = max(w.mostEvents, events), max(w.largestState, len(text))
		s, isStep := state.Parameters["stage"].(string)
		switch at = state.Next; {
		case state.Type == "Choice":
			at = follow(state, d.Next)
		case state.Type == "Wait":
			clock.Step(time.Duration(d.WaitSeconds) * time.Second)
		case isStep:
			in := campaignstep.Input{Campaign: text, Stage: stage.Name(s), LeadsTo: stage.OfCampaign(stage.Name(s)).Answers(), ExecutionARN: name}
			next, err := steps.Handle(t.Context(), env, in)
			if name != in.ExecutionARN {
				w.executions, events, at = w.executions+1, 0, campaignGraph.StartAt
				continue
			}
			if err == nil {
				text, err = json.Marshal(next)
			}
			if d = next; err != nil {
				t.Fatal(err)
			}
		}
	}
	if d.Tally.Done != fleetSize {
		t.Errorf("the campaign ended with %s", d.Progress())
	}
	w.executions, w.took = w.executions+1, clock.Since(start)
	return w
}

func TestACampaignOver500NodesFitsItsLimitsAcrossAWeekend(t *testing.T) {
	fridayBeforeFive := time.Date(2027, 1, 8, 4, 40, 0, 0, time.UTC)
	for _, c := range []struct {
		parallel  string
		impatient bool
	}{{"1", false}, {"10%", false}, {"100", false}, {"10%", true}} {
		f := &fleet{startedAt: map[string][]time.Time{}, impatient: c.impatient}
		w := f.walk(t, `{"all": true, "then": "reboot", "parallel": "`+c.parallel+`"}`, fridayBeforeFive)
		t.Logf("%+v: %s, in %d executions of up to %d events, with a state of up to %d KiB", c, w.took, w.executions, w.mostEvents, w.largestState>>10)
		if w.mostEvents >= 20_000 || w.largestState >= 200<<10 || w.took < 89*time.Hour {
			t.Errorf("%+v: the limits are near, or the weekend was not crossed", c)
		}
		for id, times := range f.startedAt {
			if len(times) != 1 || !weekNights.OpenFrom(times[0]).Equal(times[0]) {
				t.Fatalf("%+v: %s was started at %v", c, id, times)
			}
		}
	}
}
