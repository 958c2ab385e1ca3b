package soak

import (
	"context"
	"flag"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/sandbox/stepfunctions"
)

var campaigns = flag.Int("campaigns", 3, "run this many campaigns at once; twenty have every kind with every mishap")

func TestCampaigns(t *testing.T) {
	w := newWorld(t, plan{Scenarios: []scenario{{Seed: *seed}}, AtOnce: 2 * *campaigns, Brief: true, Campaigns: true})
	var runs []*campaignRun
	for i := range *campaigns {
		runs = append(runs, w.addCampaign(int(*seed)+i))
	}
	began := time.Now()
	w.storm.rate = campaignRate
	stop := w.startFaults()
	var all, counting sync.WaitGroup
	ctx, stopCounting := context.WithCancel(t.Context())
	counting.Go(func() { w.countReady(ctx, runs) })
	for _, c := range runs {
		all.Go(func() {
			if err := c.play(); err != nil {
				t.Errorf("%s could not be played: %v", c.group, err)
			}
		})
	}
	all.Wait()
	stop()
	stopCounting()
	counting.Wait()
	for _, c := range runs {
		seen, err := c.evidence()
		if w.Check(err); len(seen.faults()) == 0 {
			continue
		}
		t.Errorf("%s (%s), %s:\n%s", c.group, c.work, c.mishap, strings.Join(seen.faults(), "\n"))
		for _, instance := range seen.Instances {
			for _, pod := range instance.Pods {
				t.Log(pod.Name, "on", pod.Node, "from", pod.Bound.Format(clock), "until", pod.Stopped.Format(clock))
			}
		}
		for _, state := range c.execution().States {
			if state.Type == "Task" {
				t.Log(state.Entered.Format(clock), state.Name, sandbox.Summary(state.Output), state.Error)
			}
		}
	}
	injected := 0
	for _, count := range w.tally.counts[faults] {
		injected += count
	}
	fmt.Printf("%d campaigns in %s, under %d faults: %v\n", len(runs), time.Since(began).Round(time.Second), injected, w.tally.counts[outsiders])
}

func TestEachCheckOfACampaignCanFail(t *testing.T) {
	at := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	for want, change := range map[string]func(*campaignEvidence){
		"":                      func(*campaignEvidence) {},
		"it is FAILED":          func(e *campaignEvidence) { e.Status = stepfunctions.Failed },
		"went down 0 times":     func(e *campaignEvidence) { e.Instances[0].Downs = nil },
		"is cordoned: true":     func(e *campaignEvidence) { e.Instances[0].Cordoned = true },
		"went down under a pod": func(e *campaignEvidence) { e.Instances[0].Pods[0].Gone = time.Time{} },
		"into a pause":          func(e *campaignEvidence) { e.PausedAt = at.Add(-orderLag - time.Second) },
		"as few as 1 Ready":     func(e *campaignEvidence) { e.FewestReady["db"] = 1 },
		"and has 2":             func(e *campaignEvidence) { e.Ready["db"] = 2 },
		"its tally":             func(e *campaignEvidence) { e.Tally.Done-- },
		"left its marks":        func(e *campaignEvidence) { e.Marks = []string{"HealthCheck"} },
	} {
		pods := []cluster.PodLife{{Bound: at.Add(-time.Hour), Gone: at.Add(-time.Second)}, {Bound: at.Add(time.Minute)}}
		seen := campaignEvidence{
			Work: campaignWork[0], Status: stepfunctions.Succeeded, Tally: campaign.Tally{Done: campaignNodes},
			Instances:   []campaignInstance{{Downs: []time.Time{at}, Pods: pods}},
			FewestReady: map[string]int{"db": 2}, Ready: map[string]int{"db": 3},
		}
		change(&seen)
		if got := strings.Join(seen.faults(), "\n"); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("the judge said %q, want %q", got, want)
		}
	}
}
