package step_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	testingclock "k8s.io/utils/clock/testing"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/step"
)

const released = "../../testdata/d6cd57b/"

func read(t *testing.T, path string, into any) []byte {
	t.Helper()
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, into)
	}
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func releasedDocuments(t *testing.T) []string {
	paths, err := filepath.Glob(released + "documents/*.json")
	if err != nil || len(paths) < 10 {
		t.Fatalf("%d stored documents: %v", len(paths), err)
	}
	return paths
}

func envAt(now time.Time) *lambdaenv.Env {
	return &lambdaenv.Env{Deployment: config.Deployment{Settings: config.Defaults()}, Log: slog.New(slog.DiscardHandler), Clock: testingclock.NewFakeClock(now)}
}

func TestEveryReleasedDocumentOpensWhole(t *testing.T) {
	for _, path := range releasedDocuments(t) {
		var stored, opened map[string]any
		run := step.Open(envAt(time.Now()), step.Input{Drain: read(t, path, &stored)})
		written, err := json.Marshal(run.Doc)
		if err != nil || json.Unmarshal(written, &opened) != nil || !reflect.DeepEqual(opened, stored) {
			t.Errorf("%s became %s, %v", path, written, err)
		}
	}
}

// The functions are those of the released definition, and every step simply goes on.
func TestEveryReleasedDocumentFindsItsWayThroughVerify(t *testing.T) {
	var definition struct {
		States map[stage.Name]struct{ Type string }
	}
	read(t, released+"drain.asl.json", &definition)
	hosted := map[stage.Name]stage.Name{stage.Deregister: stage.TakeTurn, stage.CheckELB: stage.Verify}
	for _, path := range releasedDocuments(t) {
		var d *drain.Document
		input := read(t, path, &d)
		if d.Receipt != nil || d.Failure != nil {
			continue
		}
		var ran []stage.Name
		queued := d.Turn.Done() || d.Request.Involuntary()
		for env := envAt(d.UpdatedAt); d.Next != stage.Done; {
			if definition.States[d.Next].Type != "Task" || len(ran) > len(stage.Drain) {
				t.Fatalf("%s: after %v it asks for %s", path, ran, d.Next)
			}
			steps := step.Steps{}
			for _, name := range []stage.Name{d.Next, hosted[d.Next]} {
				steps[name] = func(context.Context, *step.Run) (stage.Result, error) {
					ran = append(ran, name)
					return stage.GoOn("done"), nil
				}
			}
			var err error
			if d, err = steps.Handle(t.Context(), env, step.Input{Drain: input, RedriveCount: d.Redrives}); err == nil {
				input, err = json.Marshal(d)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		if !slices.Contains(ran, stage.Verify) || !queued && !slices.Contains(ran, stage.TakeTurn) {
			t.Errorf("%s ran only %v", path, ran)
		}
	}
}

func TestOnTheFirstGraphAFailureGoesByItsChoice(t *testing.T) {
	var d *drain.Document
	input := read(t, released+"documents/Deregister-to-EvictBatch.json", &d)
	steps := step.Steps{stage.EvictBatch: func(context.Context, *step.Run) (stage.Result, error) {
		return stage.Result{}, failure.New(failure.BadInput, "it broke", "mend it")
	}}
	if d, err := steps.Handle(t.Context(), envAt(d.UpdatedAt), step.Input{Drain: input}); err != nil || d.Next != stage.NeedsAttention || d.Failure == nil {
		t.Errorf("got %+v, %v", d, err)
	}
}
